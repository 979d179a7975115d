"""One kernel launch as plain data: which variant to compile, and its arguments."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from ..._dtypes import DType
from ..._layout import VECTOR_BYTES
from ..modes import Axes
from ..plan import Summary

WARP = 32

RANKS = (2, 3, 4, 6, 8, 16, 24, 34)
"""Kernels are compiled for these numbers of axes only; fewer are padded with axes of extent 1.

The last leaves room for the axis of partial sums, and for the one that marks an empty `grad`.
"""

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "unsigned long long",  # the same bits, and overflow wraps
    "uint64": "unsigned long long",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Access(Enum):
    """How a vector's elements lie in memory. See `_kernels/types.cuh`."""

    ALIGNED = "aligned"
    SHIFTED = "shifted"
    STRIDED = "strided"
    SAME = "same"
    RUNS = "runs"


class Operand(NamedTuple):
    """An array as a kernel sees it, less the strides, which the axes hold."""

    dtype: DType
    misalignment: int = 0
    start: int = 0
    """The offset of the element whose indices are all 0."""

    def is_aligned(self, width: int, *steps: int) -> bool:
        """Whether vectors of `width` start on a boundary, whatever multiple of `steps` is added."""
        size = self.dtype.size
        boundary = min(width * size, VECTOR_BYTES)
        addresses = (self.misalignment + self.start * size, *(step * size for step in steps))
        return all(address % boundary == 0 for address in addresses)

    def unaligned_access(self, width: int) -> Access:
        """The best way to read side-by-side elements off a boundary."""
        size = self.dtype.size
        return Access.SHIFTED if size <= 4 and width * size >= 8 else Access.STRIDED


class Divisor(NamedTuple):
    """An integer that a kernel divides by. It travels with its multiplier and shift."""

    value: int

    def words(self, bits: int) -> tuple[int, int, int]:
        """Exact for numerators below `2 ** (bits - 1)`. A value of 0 is never divided by."""
        value = max(self.value, 1)
        shift = (value - 1).bit_length()
        return value, (((1 << shift) - value) << bits) // value + 1, shift


class Variant(NamedTuple):
    """All that is fixed when a kernel is compiled."""

    family: str
    """The kernel's name, and that of its source file."""
    index_bits: int
    settings: tuple[tuple[str, Any], ...]
    """C++ names, each with its dtype, enumerator, bool or int."""

    def source(self) -> str:
        index = "int" if self.index_bits == 32 else "long long"
        lines = [
            '#include "types.cuh"',
            f"using Index = {index};",
            *(_declaration(name, value) for name, value in self.settings),
            f'#include "{self.family}.cu"',
        ]
        return "\n".join(lines) + "\n"


class Launch(NamedTuple):
    """A step of a kernel plan."""

    variant: Variant
    grid: tuple[int, int]
    threads: int
    shared_bytes: int
    geometry: tuple[Any, ...]
    """Nested as the family's `Geometry` struct is."""
    detail: str
    bytes_moved: int
    clustered: bool = False
    """Whether each column of the grid is a cluster."""
    follows: bool = False
    """Whether it may start before the step before it has ended."""
    scratch_bytes: int = 0
    """What it writes for the next step. The last step writes `out` instead."""

    def words(self) -> list[int]:
        """The `Geometry` struct, as unsigned words of `index_bits`."""
        bits = self.variant.index_bits
        return [word % (1 << bits) for word in _flatten(self.geometry, bits)]

    def summary(self) -> Summary:
        blocks = self.grid[0] * self.grid[1]
        detail = f"{self.detail}; {blocks:,} x {self.threads} threads"
        return Summary(self.variant.family, detail, self.bytes_moved)


def compiled_rank(axes: int) -> int:
    return next(rank for rank in RANKS if rank >= axes)


def index_bits(*magnitudes: int) -> int:
    """32 bits are much cheaper. A bit is kept spare for the sum of two indices."""
    return 32 if max(magnitudes) < 2**30 else 64


def span(axes: Axes, array: int) -> int:
    """How far a big array reaches, in elements."""
    return sum(abs(axis.strides[array]) * axis.extent for axis in axes)


def tiling_struct(axes: Axes) -> tuple[Any, ...]:
    return tuple((Divisor(a.extent), Divisor(a.period), a.shift, a.small_stride) for a in axes)


def _declaration(name: str, value: Any) -> str:
    if isinstance(value, DType):
        return f"using {name} = {_C_TYPES[value.name]};"
    if isinstance(value, Enum):
        return f"constexpr auto {name} = {type(value).__name__}::{value.value};"
    return f"constexpr auto {name} = {str(value).lower()};"


def _flatten(fields: tuple[Any, ...], bits: int) -> Iterator[int]:
    for field in fields:
        if isinstance(field, Divisor):
            yield from field.words(bits)
        elif isinstance(field, tuple):
            yield from _flatten(field, bits)
        else:
            yield field
