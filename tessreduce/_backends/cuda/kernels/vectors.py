"""How a kernel can load vectors from an array. See `vectors.cuh`."""

import math
from enum import StrEnum
from typing import NamedTuple, Self

from ...._core.dtypes import DType
from ...._core.layout import VECTOR_BYTES, Layout


class Access(StrEnum):
    """How a vector's elements lie in memory. See `types.cuh`."""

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

    @classmethod
    def of(cls, layout: Layout) -> Self:
        return cls(layout.dtype, layout.misalignment)

    def is_aligned(self, width: int, *steps: int) -> bool:
        """Whether vectors of `width` start on a boundary, whatever multiple of `steps` is added."""
        size = self.dtype.size
        common = math.gcd(self.misalignment + self.start * size, math.gcd(*steps) * size)
        return common % min(width * size, VECTOR_BYTES) == 0

    def unaligned_access(self, width: int) -> Access:
        """The best way to read side-by-side elements off a boundary."""
        size = self.dtype.size
        return Access.SHIFTED if size <= 4 and width * size >= 8 else Access.STRIDED
