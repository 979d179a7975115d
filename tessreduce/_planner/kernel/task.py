"""What one launch of a fold has to do, and how a task becomes two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from ..._dtypes import COMPLEX128, FLOAT64, DType
from ..._layout import VECTOR_BYTES, reach
from ..._problem import Fold
from ..modes import (
    Axes,
    Axis,
    axes_of,
    big_size,
    most_terms,
    simplify,
    small_size,
    split_in_two,
)
from .launch import Operand

_EXACT_IN_FLOAT32 = 2**24
"""The greatest count that a float32 sum of ones reaches exactly."""

_MOST_SUM_BYTES = 32
"""Of one vector of sums: a block of 1,024 then fits 48 KB of shared memory, padding included."""


@dataclass(frozen=True)
class Task:
    axes: Axes
    big: tuple[Operand, ...]
    """The gradient, then the weight and the echo, if there are any."""
    out: Operand
    sum: DType
    accumulate: bool = False
    factor: DType | None = None
    echo_axes: Axes = ()
    """The tiling of the echo's factor, in the echo's memory order."""
    leads: bool = False
    """Whether a later launch finishes its sums."""
    follows: bool = False
    """Whether an earlier launch has just written its terms, which are then in L2."""

    @classmethod
    def of(cls, problem: Fold) -> Self:
        echo = problem.echo
        big = [each for each in (problem.grad, problem.weight, echo and echo.out) if each]
        task = cls(
            axes_of(problem.tiling, problem.out, big),
            tuple(Operand(each.dtype, each.misalignment) for each in big),
            Operand(problem.out.dtype, problem.out.misalignment),
            problem.accumulator,
            problem.accumulate,
        )
        if echo:
            echo_axes = simplify(axes_of(problem.tiling, echo.factor, [echo.out]))
            task = replace(task, factor=echo.factor.dtype, echo_axes=echo_axes)
        if problem.grad.size == 0:
            return task._without_terms()
        for index, axis in enumerate(task.axes):
            if axis.stride < 0:
                task = task._reversed(index)
        return replace(task, axes=simplify(task.axes, len(big)))

    @property
    def line(self) -> Axis:
        return self.axes[0]

    @property
    def is_extreme(self) -> bool:
        """Of very many axes, or larger than any memory: rare, so fewer ways to run it are tried."""
        return len(self.axes) > 8 or big_size(self.axes) > 2**40

    @cached_property
    def is_long(self) -> bool:
        """Whether an output has so many terms that their sum is finished in double precision."""
        return most_terms(self.axes) > _EXACT_IN_FLOAT32

    @property
    def width(self) -> int:
        """The elements of a full vector."""
        return min(VECTOR_BYTES // self.big[0].dtype.size, _MOST_SUM_BYTES // self.sum.size)

    @cached_property
    def bytes_read(self) -> int:
        """With the echo's, which is written alongside."""
        return sum(map(self.stored_bytes, range(len(self.big))))

    @property
    def nominal_bytes(self) -> int:
        """Of the gradient, as if it were dense."""
        return big_size(self.axes) * self.big[0].dtype.size

    @cached_property
    def bytes_written(self) -> int:
        return small_size(self.axes) * self.out.dtype.size

    def stored_bytes(self, array: int) -> int:
        """Of a big array, counting a broadcast element once."""
        extents = (axis.extent for axis in self.axes if axis.strides[array])
        return self.big[array].dtype.size * math.prod(extents)

    def end(self, array: int) -> int:
        """One past the greatest offset in a big array."""
        extents, strides = zip(*((axis.extent, axis.strides[array]) for axis in self.axes))
        return self.big[array].start + reach(extents, strides)[1] + 1

    def head(self, periods: Sequence[int]) -> Self:
        """The same terms, summed only as far as `periods`, into scratch."""
        axes = simplify(split_in_two(self.axes, periods)[0], len(self.big))
        return replace(self, axes=axes, out=Operand(self.sum), accumulate=False, leads=True)

    def rest(self, periods: Sequence[int], splits: int) -> "Task":
        """What is left to do after `head`, which wrote `splits` arrays of partial sums."""
        axes = split_in_two(self.axes, periods)[1]
        axes = simplify([*axes, Axis(splits, 1, 0, (big_size(axes),), 0)])
        wide = self.sum
        if self.is_long:
            wide = {"float": FLOAT64, "complex": COMPLEX128}.get(wide.kind, wide)
        return Task(axes, (Operand(self.sum),), self.out, wide, self.accumulate, follows=True)

    def _without_terms(self) -> Self:
        """An empty gradient: every output is a sum over one axis of extent 0."""
        nowhere = (0,) * len(self.big)
        kept = [Axis(a.period, a.period, 0, nowhere, a.small_stride) for a in self.axes]
        return replace(self, axes=(*simplify(kept, len(nowhere)), Axis(0, 1, 0, nowhere, 0)))

    def _reversed(self, index: int) -> Self:
        """Walks an axis from its other end, and the result's to match, for a positive stride."""
        extent, period, shift, strides, small_stride = self.axes[index]
        backwards = tuple(-stride for stride in strides)
        axis = Axis(extent, period, (-extent - shift) % period, backwards, -small_stride)
        return replace(
            self,
            axes=(*self.axes[:index], axis, *self.axes[index + 1 :]),
            big=tuple(
                operand._replace(start=operand.start + (extent - 1) * stride)
                for operand, stride in zip(self.big, strides)
            ),
            out=self.out._replace(start=self.out.start + (period - 1) * small_stride),
        )
