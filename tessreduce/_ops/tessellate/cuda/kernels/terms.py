"""How a reduction's threads load its terms: the vectors, and how many at once. See `terms.cuh`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, power_of_two
from tessreduce._runtime.cuda.vectors import Access

from ...axes import Axes
from .indices import compiled_rank
from .sum_problem import KernelProblem

_LOAD_REGISTERS = 32
"""Half of what a thread has in a block of 1,024. The indices of a high rank take most of them."""


class Unroll(NamedTuple):
    """`loads` that a thread starts together, `step` positions apart on one axis."""

    axis: int
    loads: int
    step: int


class Loader:
    """A problem's axes as a kernel presents them, and the vectors that it loads on the inner one.

    With a `window`, vectors also start afresh at every multiple of that position. With a `run`
    above 1, each element of a vector is the sum of that many neighbours in memory. One that `peels`
    loads the middle of each row in aligned vectors, and its ends apart.
    """

    def __init__(
        self,
        problem: KernelProblem,
        axes: Axes,
        width: int,
        window: int = 0,
        run: int = 1,
        peels: bool = False,
    ) -> None:
        self.problem, self.axes, self.width, self.run = problem, axes, width, run
        self.rank, self.peels = compiled_rank(len(axes)), peels
        self.whole = peels or math.gcd(axes[0].extent, axes[0].period, window) % width == 0
        """Whether no vector is cut short."""
        self.access = (
            [Access.RUNS]
            if run > 1
            else [
                Access.ALIGNED if peels else operand.access(width, *strides, axes[0].period, window)
                for operand, strides in zip(problem.big, zip(*[axis.strides for axis in axes]))
            ]
        )

    @property
    def masks(self) -> bool:
        """Whether additions check that their element exists.

        On an evenly tiled axis, an element past the end can only reach a sum that is never stored.
        The check is dropped only for narrow types, where its cost shows, to compile fewer kernels.
        """
        inner, narrow = self.axes[0], self.problem.big[0].dtype.size < 4
        return not self.whole and not (narrow and inner.extent % inner.period == 0)

    def loads_fitting(self, most: int) -> int:
        """How many vectors of terms a thread can load at once: a power of two, up to `most`."""
        registers = _LOAD_REGISTERS if self.rank <= 8 else _LOAD_REGISTERS // 4
        return power_of_two(min(registers // self._registers(), most))

    def _registers(self) -> int:
        """That one vector of terms takes while it loads."""
        total = 0
        for operand, access in zip(self.problem.big[:2], self.access):
            size = operand.dtype.size
            element, vector = ceil_div(size, 4), ceil_div(self.width * size, 4)
            total += {
                Access.ALIGNED: vector + 2 * (not self.whole),  # with its offset and count
                Access.SHIFTED: vector + 4,
                Access.STRIDED: element * self.width,
                Access.SAME: element,
                Access.RUNS: vector * self.run,
            }[access]
        return total


def fullest(counts: Sequence[int], size: int) -> int:
    """Which of `counts` best fills groups of `size`, to a twentieth; the last of equals."""
    return max([(round(20 * n / (ceil_div(n, size) * size)), i) for i, n in enumerate(counts)])[1]
