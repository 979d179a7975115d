"""Turns the offsets, modes, stretches, widths and axes that callers pass into hashable values."""

from typing import Any, Final, Literal, NamedTuple, TypeAlias

from tessreduce._core import arguments
from tessreduce._core.arguments import AUTO, as_dtype, as_integer, as_integers, as_one_or_each
from tessreduce._core.errors import shown
from tessreduce._core.layout import Shape

from .axis import MODES, Mode

Modes: TypeAlias = Mode | tuple[Mode, ...]
TiledAxes: TypeAlias = Shape | Literal["all"]

ALL: Final = "all"
WRAP: Mode = "wrap"
_PYTORCH_MODES = {"circular": "wrap", "replicate": "edge", "zeros": "constant"}


class Formula(NamedTuple):
    """A caller gives the index map as `big[i] = src[mode((i + offset) // stretch)]`.

    Each part is one value for all of the source's axes, or a tuple for the last of them.
    """

    offset: int | Shape = ()
    mode: Modes = ()
    stretch: int | Shape = ()


TILING = Formula()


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
    """Defaults are tested in line, which spares each a function call."""
    only_tiles = offset is None and mode is WRAP and type(stretch) is int and stretch == 1
    return (
        as_integers("src_dims", src_dims),
        batch_dims if type(batch_dims) is int else as_integer("batch_dims", batch_dims),
        TILING if only_tiles else as_formula(offset, mode, stretch),
        ALL if tiled_axes is ALL else _as_all_or_axes(tiled_axes),
        None if dtype is None else as_dtype("dtype", dtype),
        False if accumulate is False else arguments.as_flag("accumulate", accumulate),
        backend if backend is AUTO else arguments.as_backends(backend),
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
    """Return any of NumPy's forms as rows of one or two widths, and for a dict the rows' axes."""
    if type(pad_width) is tuple:  # A loop finds the usual form sooner than `all` would.
        for row in pad_width:
            if not (type(row) is tuple and len(row) == 2 and type(row[0]) is type(row[1]) is int):
                break
        else:
            return pad_width, None
    axes, rows = None, arguments.as_python("pad_width", pad_width)
    if isinstance(rows, dict):
        axes, rows = as_integers("pad_width", list(rows)), rows.values()
    elif not isinstance(rows, tuple | list) or any(map(arguments.is_integer, rows)):
        rows = [rows]
    rows = tuple(as_integers("pad_width", row) for row in rows)
    for row in rows:
        if len(row) not in (1, 2):
            raise ValueError(
                f"pad_width has {len(row)} widths in a row; pass (before, after) for all axes, "
                "or such a pair for each, first axis first"
            )
    return rows, axes
