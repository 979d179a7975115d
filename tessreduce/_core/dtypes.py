"""Element types, described once for every framework."""

from typing import Any, Literal, NamedTuple

import numpy as np

from .errors import shown


class DType(NamedTuple):
    """An element type, under the name that NumPy, CuPy, PyTorch and JAX all give it."""

    name: str
    kind: Literal["bool", "integer", "float", "complex"]
    size: int

    def __str__(self) -> str:
        return self.name

    @property
    def is_half(self) -> bool:
        return self.kind == "float" and self.size == 2


BOOL = DType("bool", "bool", 1)
INT64 = DType("int64", "integer", 8)
UINT64 = DType("uint64", "integer", 8)
FLOAT32 = DType("float32", "float", 4)
FLOAT64 = DType("float64", "float", 8)
COMPLEX64 = DType("complex64", "complex", 8)
COMPLEX128 = DType("complex128", "complex", 16)

DTYPES = {
    dtype.name: dtype
    for dtype in (
        BOOL,
        *(DType(f"{u}int{8 * size}", "integer", size) for u in ("", "u") for size in (1, 2, 4, 8)),
        DType("float16", "float", 2),
        DType("bfloat16", "float", 2),
        FLOAT32,
        FLOAT64,
        COMPLEX64,
        COMPLEX128,
    )
}


def dtype_name(dtype: Any) -> str:
    """The name of any framework's dtype, supported or not."""
    kind = type(dtype)
    if dtype is None or kind is DType or (kind.__module__ == "torch" and kind.__name__ == "dtype"):
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):  # NumPy knows bfloat16 only through ml_dtypes.
        return dtype if isinstance(dtype, str) and dtype in DTYPES else shown(dtype)


def accumulator(*dtypes: DType) -> DType:
    """The type to compute in: the widest of these and float32, or for integers a wrapping int64."""
    kinds, is_double = [each.kind for each in dtypes], FLOAT64 in dtypes or COMPLEX128 in dtypes
    if "complex" in kinds:
        return COMPLEX128 if is_double else COMPLEX64
    if "float" in kinds:
        return FLOAT64 if is_double else FLOAT32
    return INT64


def mixes_half_and_float32(a: DType, b: DType) -> bool:
    return (a.is_half and b == FLOAT32) or (b.is_half and a == FLOAT32)


def round_to_odd(bits: Any) -> Any:
    """Shortens float64 values, viewed as int64, and sets the last bit of those that were inexact.

    Array libraries round float64 to a half type by way of float32, and so twice. These values pass
    through float32 unchanged: their 13 significant bits are two more than float16 has, and few
    enough for float32 to hold even where bfloat16 is subnormal.
    """
    dropped = 2**40 - 1
    return (bits | ((bits & dropped) + dropped)) & ~dropped
