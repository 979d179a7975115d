"""Element types, described once for every framework."""

from typing import Any, Literal, NamedTuple

import numpy as np

from .errors import shown


class DType(NamedTuple):
    """An element type has the name that NumPy, CuPy, PyTorch and JAX all give it."""

    name: str
    kind: Literal["bool", "integer", "float", "complex", "opaque"]
    """An opaque type, such as complex32 or a packed float4, can only be copied."""
    size: int

    def __str__(self) -> str:
        return self.name

    @property
    def is_half(self) -> bool:
        return self.kind == "float" and self.size == 2

    @property
    def is_float8(self) -> bool:
        """A float8 type is read and copied, but no arithmetic gives it."""
        return self.kind == "float" and self.size == 1

    @property
    def can_be_summed(self) -> bool:
        """An e8m0 has no zero, which the terms past the end of a sum must be."""
        return self.kind not in ("bool", "opaque") and self.name != "float8_e8m0fnu"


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
        *(DType(f"float8_{name}", "float", 1) for name in ("e4m3fn", "e5m2", "e8m0fnu")),
        DType("float16", "float", 2),
        DType("bfloat16", "float", 2),
        FLOAT32,
        FLOAT64,
        COMPLEX64,
        COMPLEX128,
    )
}


def dtype_name(dtype: Any) -> str:
    """Return the name of any framework's dtype, supported or not."""
    kind = type(dtype)
    if dtype is None or kind is DType or (kind.__module__ == "torch" and kind.__name__ == "dtype"):
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):  # NumPy knows bfloat16 only through ml_dtypes.
        return dtype if isinstance(dtype, str) and dtype in DTYPES else shown(dtype)


def accumulator(*dtypes: DType) -> DType:
    """Return the type to compute in: the widest of these and float32, or a wrapping int64."""
    kinds, is_double = [each.kind for each in dtypes], FLOAT64 in dtypes or COMPLEX128 in dtypes
    if "complex" in kinds:
        return COMPLEX128 if is_double else COMPLEX64
    if "float" in kinds:
        return FLOAT64 if is_double else FLOAT32
    return INT64


def needs_cast(operand: DType, result: DType) -> bool:
    """Return whether arithmetic can't read the operand as it is, which has two causes.

    Kernels hold an int64 as unsigned. Autograd must see a float become complex, to give it a real
    gradient.
    """
    if operand == INT64:
        return result.kind != "integer"
    return operand.kind == "float" and not operand.is_float8 and result.kind == "complex"


def unsigned(size: int) -> DType:
    """Return a type that carries the bits of any other of this size."""
    return COMPLEX128 if size == 16 else DTYPES[f"uint{8 * size}"]


def round_to_odd(bits: Any) -> Any:
    """Shorten float64 values, viewed as int64, and set the last bit of those that were inexact.

    Array libraries round float64 to a half type by way of float32, and so twice. These values pass
    through float32 unchanged: their 13 significant bits are two more than float16 has, and few
    enough for float32 to hold even where bfloat16 is subnormal.
    """
    dropped = 2**40 - 1
    return (bits | ((bits & dropped) + dropped)) & ~dropped
