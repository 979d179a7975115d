"""Turns the arguments that are not arrays into plain hashable values, or says what is wrong."""

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np

from .dtypes import DTYPES, DType, dtype_name
from .errors import count_axes, is_array, shown
from .layout import MAX_RANK, MAX_SIZE, Shape, known_size
from .symbols import deferred, is_symbolic

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Backends: TypeAlias = str | tuple[str, ...]

AUTO = "auto"
BACKENDS = ("cutensor", "kernel", "array-api")

MOST_ENTRIES = 2 * MAX_RANK
"""An array that stands for integers may hold two widths for each axis, and no more."""

_ONLY_INT = frozenset([int])


def as_integer(name: str, value: Any) -> int:
    if not is_integer(value):
        raise TypeError(f"{name} is {shown(value)}, which is not an integer; pass an int")
    return _index(name, value)


def as_integers(name: str, values: Any) -> Shape:
    """Return a tuple, list, `torch.Size`, integer array or single integer as a tuple of `int`."""
    if isinstance(values, tuple) and _ONLY_INT.issuperset(map(type, values)):
        return tuple(values)
    if type(values) is int:
        return (values,)
    plain = as_python(name, values)
    entries = plain if isinstance(plain, tuple | list | range) else [plain]
    if entries[MAX_RANK:]:
        raise ValueError(
            f"{name} {shown(plain)} has more entries than the {MAX_RANK} axes that an array may "
            f"have; {_remedy(name, values)}"
        )
    for entry in entries:
        if not is_integer(entry):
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
    return entries[0] if is_integer(value) else entries


def as_flag(name: str, value: Any) -> bool:
    if value is True or value is False or dtype_name(type(value)) == "bool":
        return bool(value)
    raise TypeError(f"{name} is {shown(value)}; pass True or False")


def as_dtype(name: str, dtype: Any) -> DType:
    """Take any framework's dtype, or its name. `name` is what the caller knows it as."""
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
    return TypeError(
        f"{name} is {found}, which is not supported; use a float, complex, integer or bool type"
    )


def as_backends(backend: Any) -> Backends:
    """Return "auto", or the named backends in order of preference."""
    if isinstance(backend, str) and backend == AUTO:
        return AUTO
    names = (backend,) if isinstance(backend, str) else backend
    remedy = f"pass 'auto', one of {BACKENDS}, or a tuple of those three in order of preference"
    if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"backend is {shown(backend)}; {remedy}")
    if not names or not set(names) <= set(BACKENDS):
        raise ValueError(f"backend {shown(backend)} is unknown; {remedy}")
    return names


def distinct_axes(name: str, axes: Shape, of: str, rank: int) -> list[int]:
    """Return the axes counted from the first. `of` names the array that has `rank` axes."""
    for axis in axes:
        if not -rank <= axis < rank:
            remedy = f"pass one from {-rank} to {rank - 1}" if rank else "name none"
            raise ValueError(
                f"{name} names axis {shown(axis)} but {of} has {count_axes(rank)}; {remedy}"
            )
    found = [int(axis % rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"{name} names an axis of {of} twice, in {shown(axes)}; drop an entry")
    return found


def check_extents(name: str, extents: Shape) -> None:
    for extent in extents:
        if not (extent >= 0 or deferred(operator.ge, extent, 0)):
            raise ValueError(
                f"{name} {shown(extents)} has a negative extent; write each extent in full"
            )


def too_large(subject: str) -> ValueError:
    limit = f"2^{math.log2(MAX_SIZE):.0f} elements"
    return ValueError(f"{subject} is too large: the limit is {limit}; use smaller extents")


def is_integer(value: Any) -> bool:
    if type(value) is int or is_symbolic(value):
        return True
    if is_array(value):
        return value.ndim == 0 and "int" in dtype_name(value.dtype)
    return hasattr(type(value), "__index__") and not isinstance(value, bool)


def _index(name: str, value: Any) -> int:
    """A symbolic integer stands in for an `int`: converting it would fix a dynamic shape."""
    value = as_python(name, value)
    return cast(int, value) if is_symbolic(value) else operator.index(value)


def as_python(name: str, value: Any) -> Any:
    """Return a small array as a number or as nested lists, and any other value as it is."""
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
    is_for_shape = name.endswith(("dims", "shape")) and is_array(value) and value.ndim
    return "pass its .shape, or ints" if is_for_shape else "pass an int or a flat sequence of ints"
