"""Chooses how a kernel loads vectors from an array. See `vectors.cuh`."""

from enum import StrEnum
from typing import NamedTuple, Self

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import VECTOR_BYTES, Layout
from tessreduce._core.variables import gcd


class Access(StrEnum):
    """Says how a vector's elements lie in memory. `dtypes.cuh` describes each value."""

    ALIGNED = "Access::aligned"
    SHIFTED = "Access::shifted"
    STRIDED = "Access::strided"
    SAME = "Access::same"
    ENDS = "Access::ends"
    RUNS = "Access::runs"


class Operand(NamedTuple):
    """Describes an array to a kernel. Its strides are kept with the axes."""

    dtype: DType
    misalignment: int = 0
    start: int = 0  # This is the offset of the element whose indices are all 0.
    reach: int = 0  # In a view of part of an array, this bounds the offsets of the whole array.

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.dtype, layout.misalignment)

    def advanced(self, elements: int, reach: int = 0) -> Self:
        return self._replace(start=self.start + elements, reach=self.reach or reach)

    def is_aligned(self, width: int, *steps: int) -> bool:
        """Return whether vectors of `width` stay aligned after any multiples of `steps`."""
        size = self.dtype.size
        common = gcd(self.misalignment + self.start * size, gcd(*steps) * size)
        return common % min(width * size, VECTOR_BYTES) == 0

    def widest_vector(self, *steps: int) -> int:
        """Return the widest vector that stays aligned after any multiples of `steps`."""
        width = VECTOR_BYTES // self.dtype.size
        while width > 1 and not self.is_aligned(width, *steps):
            width //= 2
        return width

    def access(self, width: int, stride: int, *steps: int) -> Access:
        """Return the best load for elements `stride` apart, after any multiples of `steps`."""
        if width > 1 and stride != 1:
            return Access.STRIDED if stride else Access.SAME
        if width == 1 or self.is_aligned(width, *steps):
            return Access.ALIGNED
        size = self.dtype.size
        return Access.SHIFTED if size <= 4 and width * size >= 8 else Access.STRIDED
