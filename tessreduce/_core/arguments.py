"""Turns the arguments that are not arrays into plain hashable values, or says what is wrong."""

import operator
from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, SupportsIndex, TypeAlias, cast

import numpy as np

from tessreduce._ops.tessellate.axis import MODES, Mode

from .dtypes import DTYPES, DType, dtype_name
from .errors import is_array, shown
from .layout import MAX_RANK, Shape, known_size
from .symbols import is_symbolic

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Modes: TypeAlias = Mode | tuple[Mode, ...]
Backends: TypeAlias = str | tuple[str, ...]
TiledAxes: TypeAlias = Shape | Literal["all"]

ALL: Final = "all"
"""The default `tiled_axes` of `backward` and `forward`."""

AUTO = "auto"
BACKENDS = ("cutensor", "kernel", "array-api")

WRAP: Mode = "wrap"

MOST_ENTRIES = 2 * MAX_RANK
"""Of an array that stands for integers: two widths for each axis."""

_ONLY_INT = frozenset([int])
_PYTORCH_MODES = {"circular": "wrap", "replicate": "edge", "zeros": "constant"}


class Formula(NamedTuple):
    """`big[i] = src[mode((i + offset) // stretch)]`, as a caller gives it.

    Each part is one value for all of the source's axes, or a tuple for the last of them.
    """

    offset: int | Shape = ()
    mode: Modes = ()
    stretch: int | Shape = ()


TILING = Formula()
"""No offset, mode or stretch."""


def parse_backward(
    src_dims: Any,
    batch_dims: Any,
    offset: Any,
    mode: Any,
    stretch: Any,
    tiled_axes: Any,
    dtype: Any,
    accumulate: Any,
    backend: Any,
) -> tuple[Any, ...]:
    """The defaults are spared a function call each."""
    only_tiles = offset is None and mode is WRAP and type(stretch) is int and stretch == 1
    return (
        as_integers("src_dims", src_dims),
        batch_dims if type(batch_dims) is int else as_integer("batch_dims", batch_dims),
        TILING if only_tiles else as_formula(offset, mode, stretch),
        ALL if tiled_axes is ALL else _as_all_or_axes(tiled_axes),
        None if dtype is None else as_dtype("dtype", dtype),
        False if accumulate is False else as_flag("accumulate", accumulate),
        backend if backend is AUTO else as_backends(backend),
    )


def parse_forward(
    dims: Any, batch_dims: Any, offset: Any, mode: Any, stretch: Any, tiled_axes: Any
) -> tuple[Any, ...]:
    return (
        as_integers("dims", dims),
        batch_dims if type(batch_dims) is int else as_integer("batch_dims", batch_dims),
        as_formula(offset, mode, stretch),
        ALL if tiled_axes is ALL else _as_all_or_axes(tiled_axes),
    )


def parse_layer(offset: Any, stretch: Any, tiled_axes: Any, dtype: Any) -> tuple[Any, ...]:
    only_tiles = offset is None and type(stretch) is int and stretch == 1
    return (
        TILING if only_tiles else as_formula(offset, WRAP, stretch),
        () if type(tiled_axes) is tuple and not tiled_axes else _as_axes(tiled_axes),
        None if dtype is None else as_dtype("dtype", dtype),
    )


def _as_all_or_axes(tiled_axes: Any) -> TiledAxes:
    return ALL if isinstance(tiled_axes, str) and tiled_axes == ALL else _as_axes(tiled_axes)


def _as_axes(tiled_axes: Any) -> Shape:
    if tiled_axes is None or isinstance(tiled_axes, str):
        raise TypeError(
            f"tiled_axes is {shown(tiled_axes)}; pass the axes that tile, or () for none"
        )
    return as_integers("tiled_axes", tiled_axes)


def as_integer(name: str, value: Any) -> int:
    if not _is_integer(value):
        raise TypeError(f"{name} is {shown(value)}, which is not an integer; pass an int")
    return _index(name, value)


def as_integers(name: str, values: Any) -> Shape:
    """A tuple, list, `torch.Size`, integer array or single integer, as a tuple of `int`."""
    if isinstance(values, tuple) and _ONLY_INT.issuperset(map(type, values)):
        return tuple(values)
    if type(values) is int:
        return (values,)
    plain = _as_python(name, values)
    entries = plain if isinstance(plain, tuple | list | range) else [plain]
    if entries[MAX_RANK:]:
        raise ValueError(
            f"{name} {shown(plain)} has more entries than the {MAX_RANK} axes that an array may "
            f"have; {_remedy(name, values)}"
        )
    for entry in entries:
        if not _is_integer(entry):
            raise TypeError(
                f"{name} {shown(plain)} holds {shown(entry)}, which is not an integer; "
                f"{_remedy(name, values)}"
            )
    return tuple([entry if type(entry) is int else _index(name, entry) for entry in entries])


def as_one_or_each(name: str, value: Any) -> int | Shape:
    """One integer for all axes stays an `int`, since it differs from a tuple of one."""
    if type(value) is int:
        return value
    entries = as_integers(name, value)
    return entries[0] if _is_integer(value) else entries


def as_formula(offset: Any, mode: Any, stretch: Any) -> Formula:
    offset = 0 if offset is None else as_one_or_each("offset", offset)
    return Formula(offset, as_modes(mode), as_one_or_each("stretch", stretch))


def as_modes(mode: Any) -> Modes:
    return tuple(map(_as_mode, mode)) if isinstance(mode, (tuple, list)) else _as_mode(mode)


def _as_mode(mode: Any) -> Mode:
    if isinstance(mode, str) and mode in MODES:
        return mode
    known = f"one of {', '.join(map(repr, MODES))}"
    if not isinstance(mode, str):
        raise TypeError(f"mode holds a {type(mode).__name__}; pass {known}, or a tuple of them")
    remedy = f"NumPy's name for it, {_PYTORCH_MODES[mode]!r}" if mode in _PYTORCH_MODES else known
    raise ValueError(f"mode {shown(mode)} is unknown; pass {remedy}")


def as_pad_width(pad_width: Any) -> tuple[tuple[Shape, ...], Shape | None]:
    """Any of NumPy's forms, as rows of one or two widths. For a dict, the rows' axes too."""
    if type(pad_width) is tuple:  # A loop finds the usual form sooner than `all` would.
        for row in pad_width:
            if not (type(row) is tuple and len(row) == 2 and type(row[0]) is type(row[1]) is int):
                break
        else:
            return pad_width, None
    axes, rows = None, _as_python("pad_width", pad_width)
    if isinstance(rows, dict):
        axes, rows = as_integers("pad_width", list(rows)), rows.values()
    elif not isinstance(rows, tuple | list) or any(map(_is_integer, rows)):
        rows = [rows]
    rows = tuple(as_integers("pad_width", row) for row in rows)
    for row in rows:
        if len(row) not in (1, 2):
            raise ValueError(
                f"pad_width has {len(row)} widths in a row; pass (before, after) for all axes, "
                "or such a pair for each, first axis first"
            )
    return rows, axes


def as_flag(name: str, value: Any) -> bool:
    if value is True or value is False or dtype_name(type(value)) == "bool":
        return bool(value)
    raise TypeError(f"{name} is {shown(value)}; pass True or False")


def as_dtype(name: str, dtype: Any) -> DType:
    """Any framework's dtype, or its name. `name` is what the caller knows it as."""
    found = dtype_name(dtype)
    if found not in DTYPES:
        raise unsupported(name, found)
    return DTYPES[found]


def dtype_of_array(name: str, native: Any) -> DType:
    """A numeric type that we can't compute in is opaque. `name` is the array's."""
    if (found := dtype_name(native)) in DTYPES:
        return DTYPES[found]
    if isinstance(native, np.dtype):
        is_numeric = native.kind in "fc" or native.type.__module__ == "ml_dtypes"
    else:  # A quantized tensor has a scale as well as its elements.
        is_numeric = type(native).__module__ == "torch" and not found.startswith("q")
    if not is_numeric:
        raise unsupported(f"{name}'s dtype", found)
    return DType(found, "opaque", native.itemsize)


def unsupported(name: str, found: str) -> TypeError:
    return TypeError(f"{name} is {found}, which is not supported; use one of {', '.join(DTYPES)}")


def as_backends(backend: Any) -> Backends:
    """Either "auto", or the named backends in order of preference."""
    if isinstance(backend, str) and backend == AUTO:
        return AUTO
    names = (backend,) if isinstance(backend, str) else backend
    remedy = f"pass 'auto', one of {BACKENDS}, or a tuple of those three in order of preference"
    if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"backend is {shown(backend)}; {remedy}")
    if not names or not set(names) <= set(BACKENDS):
        raise ValueError(f"backend {shown(backend)} is unknown; {remedy}")
    return names


def _is_integer(value: Any) -> bool:
    if type(value) is int or is_symbolic(value):
        return True
    if is_array(value):
        return value.ndim == 0 and "int" in dtype_name(value.dtype)
    return hasattr(type(value), "__index__") and not isinstance(value, bool)


def _index(name: str, value: Any) -> int:
    """A symbolic integer stands in for an `int`: converting it would fix a dynamic shape."""
    value = _as_python(name, value)
    return cast(int, value) if is_symbolic(value) else operator.index(value)


def _as_python(name: str, value: Any) -> Any:
    """A small array as a number or as nested lists, and any other value as it is."""
    if not hasattr(value if is_array(value) else type(value), "tolist"):
        return value
    if known_size(getattr(value, "shape", ())) > MOST_ENTRIES:
        raise TypeError(f"{name} is {shown(value)}; {_remedy(name, value)}")
    try:
        return value.tolist()
    except (TypeError, RuntimeError):
        raise TypeError(
            f"{name} holds an array whose values can't be read, as when it is traced; "
            f"{_remedy(name, value)}, static under jit"
        ) from None


def _remedy(name: str, value: Any) -> str:
    is_for_shape = name in ("src_dims", "dims", "shape") and is_array(value) and value.ndim
    return "pass its .shape, or ints" if is_for_shape else "pass an int or a flat sequence of ints"
