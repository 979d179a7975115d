"""Turns the arguments that are not arrays into plain hashable values, or says what is wrong."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, cast

from .dtypes import DTYPES, DType, dtype_name
from .layout import Shape

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Offset: TypeAlias = int | Shape
Backends: TypeAlias = str | tuple[str, ...]

AUTO = "auto"
BACKENDS = ("cutensor", "kernel", "array-api")

_ONLY_INT = frozenset([int])


def parse_backward(
    src_dims: Any, batch_dims: Any, offset: Any, dtype: Any, accumulate: Any, backend: Any
) -> tuple[Any, ...]:
    """The defaults are spared a function call each."""
    return (
        as_integers("src_dims", src_dims),
        batch_dims if type(batch_dims) is int else as_integer("batch_dims", batch_dims),
        0 if offset is None else as_offset(offset),
        None if dtype is None else as_dtype("dtype", dtype),
        False if accumulate is False else as_flag("accumulate", accumulate),
        backend if backend is AUTO else as_backends(backend),
    )


def parse_forward(dims: Any, batch_dims: Any, offset: Any) -> tuple[Any, ...]:
    batch_dims = batch_dims if type(batch_dims) is int else as_integer("batch_dims", batch_dims)
    return as_integers("dims", dims), batch_dims, as_offset(offset)


def parse_binary(offset: Any) -> tuple[Any, ...]:
    return (0 if offset is None else as_offset(offset),)


def as_integer(name: str, value: Any) -> int:
    if not _is_integer(value):
        raise TypeError(f"{name} is {value!r}, which is not an integer; pass an int")
    return _index(value)


def as_integers(name: str, values: Any) -> Shape:
    """A tuple, list, `torch.Size`, integer array or single integer, as a tuple of `int`."""
    if isinstance(values, tuple) and _ONLY_INT.issuperset(map(type, values)):
        return tuple(values)
    plain = values.tolist() if hasattr(values, "tolist") else values
    entries = plain if isinstance(plain, tuple | list | range) else [plain]
    for entry in entries:
        if not _is_integer(entry):
            raise TypeError(
                f"{name} {plain!r} holds {entry!r}, which is not an integer; "
                "pass an int or a flat sequence of ints"
            )
    return tuple(map(_index, entries))


def as_offset(offset: Any) -> Offset:
    """One shift for all axes stays an `int`, since it differs from a tuple of one."""
    if offset is None:
        return 0
    shifts = as_integers("offset", offset)
    return shifts[0] if _is_integer(offset) else shifts


def as_flag(name: str, value: Any) -> bool:
    if value is True or value is False or dtype_name(type(value)) == "bool":
        return bool(value)
    raise TypeError(f"{name} is {value!r}; pass True or False")


def as_dtype(name: str, dtype: Any) -> DType:
    """Any framework's dtype, or its name. `name` is what the caller knows it as."""
    found = dtype_name(dtype)
    if found not in DTYPES:
        raise TypeError(
            f"{name} is {found}, which is not supported; use one of {', '.join(DTYPES)}"
        )
    return DTYPES[found]


def as_backends(backend: Any) -> Backends:
    """Either "auto", or the named backends in order of preference."""
    if isinstance(backend, str) and backend == AUTO:
        return AUTO
    names = (backend,) if isinstance(backend, str) else backend
    remedy = f"pass 'auto', one of {BACKENDS}, or a tuple of those three in order of preference"
    if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"backend is {backend!r}; {remedy}")
    if not names or not set(names) <= set(BACKENDS):
        raise ValueError(f"backend {backend!r} is unknown; {remedy}")
    return names


def _index(value: Any) -> int:
    """A `torch.SymInt` stands in for an `int`: converting it would fix a dynamic shape."""
    return cast(int, value) if type(value).__name__ == "SymInt" else operator.index(value)


def _is_integer(value: Any) -> bool:
    if hasattr(value, "dtype"):
        return value.ndim == 0 and "int" in dtype_name(value.dtype)
    return hasattr(value, "__index__") and not isinstance(value, bool)
