"""How a kernel can load vectors from an array. See `vectors.cuh`."""

import math
from enum import StrEnum
from typing import NamedTuple, Self

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import VECTOR_BYTES, Layout


class Access(StrEnum):
    """How a vector's elements lie in memory. See `types.cuh`."""

    ALIGNED = "Access::aligned"
    SHIFTED = "Access::shifted"
    STRIDED = "Access::strided"
    SAME = "Access::same"
    ENDS = "Access::ends"
    RUNS = "Access::runs"


class Operand(NamedTuple):
    """An array as a kernel sees it, less the strides, which the axes hold."""

    dtype: DType
    misalignment: int = 0
    start: int = 0
    """The offset of the element whose indices are all 0."""
    reach: int = 0
    """In a region of a problem, a bound on the offsets of the whole."""

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.dtype, layout.misalignment)

    def is_aligned(self, width: int, *steps: int) -> bool:
        """Whether vectors of `width` start on a boundary, whatever multiple of `steps` is added."""
        size = self.dtype.size
        common = math.gcd(self.misalignment + self.start * size, math.gcd(*steps) * size)
        return common % min(width * size, VECTOR_BYTES) == 0

    def access(self, width: int, stride: int, *steps: int) -> Access:
        """The best way to load vectors whose elements are `stride` apart, at any such `steps`."""
        if width > 1 and stride != 1:
            return Access.STRIDED if stride else Access.SAME
        if width == 1 or self.is_aligned(width, *steps):
            return Access.ALIGNED
        size = self.dtype.size
        return Access.SHIFTED if size <= 4 and width * size >= 8 else Access.STRIDED
