"""Describes the vectors in which a reduction loads its terms. See `terms.cuh`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, power_of_two
from tessreduce._core.variables import gcd
from tessreduce._runtime.cuda.vectors import Access

from ...axes import Axes
from .indices import compiled_rank
from .sum_problem import KernelProblem


class Unroll(NamedTuple):
    axis: int
    loads: int  # A thread starts this many loads together,
    step: int  # this many positions apart on that axis.


@dataclass
class Loader:
    problem: KernelProblem
    axes: Axes  # These are the axes that the kernel is given. Vectors lie along the first.
    width: int
    window: int = 0  # Vectors start afresh at every multiple of this position.
    run: int = 1  # Each element of a vector is the sum of this many neighbours in memory.
    peels: bool = False  # A peeled row's middle is loaded in aligned vectors, its ends by element.

    def __post_init__(self) -> None:
        inner, width = self.axes[0], self.width
        self.rank = compiled_rank(len(self.axes))
        self.whole = self.peels or gcd(inner.extent, inner.period, self.window) % width == 0
        strides = zip(self.problem.big, zip(*[axis.strides for axis in self.axes]))
        self.access = [big.access(width, *own, inner.period, self.window) for big, own in strides]
        if self.run > 1 or self.peels:
            self.access = [Access.RUNS if self.run > 1 else Access.ALIGNED] * len(self.access)

    @property
    def masks(self) -> bool:
        """Return whether additions must check that their element exists.

        On an evenly tiled axis, an element past the end can only reach a sum that is never stored.
        The check is dropped only for narrow types, where its cost shows, to compile fewer kernels.
        """
        inner, narrow = self.axes[0], self.problem.term_bytes < 4
        return not self.whole and not (narrow and inner.extent % inner.period == 0)

    def loads_fitting(self, most: int) -> int:
        """Return how many loads fit a thread's registers: a power of two, up to `most`."""
        tuning, per_load = self.problem.tuning, 0
        for operand, access in zip(self.problem.big[:2], self.access):
            size = operand.dtype.size
            element, vector = ceil_div(size, 4), ceil_div(self.width * size, 4)
            per_load += {
                Access.ALIGNED: vector + 2 * (not self.whole),  # 2 hold its offset and count.
                Access.SHIFTED: vector + 4,
                Access.STRIDED: element * self.width,
                Access.SAME: element,
                Access.RUNS: vector * self.run,
            }[access]
        registers = tuning.load_registers // (4 if self.rank > tuning.high_rank else 1)
        return power_of_two(min(registers // per_load, most))


def fullest(counts: Sequence[int], size: int) -> int:
    """Return the index of the last count that best fills groups of `size`, to within 5%."""
    return max([(round(20 * n / (ceil_div(n, size) * size)), i) for i, n in enumerate(counts)])[1]
