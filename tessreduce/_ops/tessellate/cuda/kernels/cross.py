"""The launch of `cross.cu`.

Its problem has four big arrays: `grad`, the weight, `grad_x`, and the second sum, whose stride is 0
on the axes that it sums. The inner axis holds whole, aligned vectors.
"""

import math
from typing import NamedTuple

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import ceil_div
from tessreduce._runtime.cuda.launch import Launch, Variant
from tessreduce._runtime.cuda.params import Struct

from ...axes import Axes, big_size
from . import PACKAGE
from .indices import (
    compiled_rank,
    index_bits,
    index_map_constants,
    index_map_struct,
    map_span,
    small_span,
    span,
)
from .sum_problem import KernelProblem

WEIGHT, GRAD_X, SECOND, COLUMN = 1, 2, 3, 5
THREADS, BLOCKS = 256, 2
"""A third block on a multiprocessor makes it spill. Blocks of 128 or 512 gain nothing."""


class Teams(NamedTuple):
    """How threads share a problem. The axes' periods are those at which the first sum stops."""

    axes: Axes
    width: int
    across: int
    """The axis of the second sum."""
    along: int
    """The step axis."""
    lanes: int
    rows: int
    items: int
    collapses: bool

    def shared_bytes(self, sum_dtype: DType) -> int:
        """Of a block, for each step that it takes at once: two buffers, in teams of rows."""
        return 2 * THREADS * self.width * sum_dtype.size if self.across else 0

    @property
    def spacings(self) -> list[int]:
        """The positions that a team covers on each axis."""
        spacings = [self.lanes * self.width] + [1] * (len(self.axes) - 1)
        spacings[self.across] *= self.rows * self.items
        return spacings

    @property
    def counts(self) -> list[int]:
        """Of the teams on each axis."""
        return [ceil_div(axis.period, each) for axis, each in zip(self.axes, self.spacings)]

    @property
    def threads(self) -> int:
        return self.lanes * self.rows * math.prod(self.counts)

    @property
    def block(self) -> int:
        return THREADS - THREADS % (self.lanes * self.rows)

    @property
    def first_periods(self) -> list[int]:
        """The extents of the first sum's partials."""
        inner, *outer = self.axes
        return [self.counts[0] if self.collapses else inner.period, *[a.period for a in outer]]

    @property
    def second_partials(self) -> list[int]:
        """By what each axis multiplies the arrays of partials that the second sum leaves."""
        counts = [1 if axis.strides[SECOND] else axis.extent for axis in self.axes]
        counts[self.across] = self.counts[self.across]
        return counts


class Target(NamedTuple):
    """Where a sum is written."""

    name: str
    dtype: DType
    size: int


def launch(
    problem: KernelProblem,
    teams: Teams,
    steps_at_once: int,
    first: Target,
    second: Target,
    sums_grad_x: bool,
) -> Launch:
    """The small strides of the teams' axes are those of `first`."""
    axes, width, across, along, lanes, rows, items, collapses = teams
    partials = teams.second_partials

    def jump(index: int, positions: int, groups: int = 0) -> list[int]:
        """The `Offsets` of so many positions on an axis, which pass so many teams."""
        axis, array_stride = axes[index], second.size * math.prod(partials[:index])
        *strides, own = (positions * stride for stride in axis.strides)
        own += array_stride * (groups if index == across else positions * (partials[index] > 1))
        in_first = axis.small_stride * (groups if collapses and index == 0 else positions)
        return [*strides, own, in_first, *[positions * (index == a) for a in (0, across, along)]]

    digits = [(lanes, jump(0, width)), (rows, jump(across, items))]
    pairs = enumerate(zip(teams.counts, teams.spacings))
    digits += [(count, jump(index, spacing, 1)) for index, (count, spacing) in pairs if count > 1]
    digits += [(1, jump(0, 0))] * (compiled_rank(len(digits)) - len(digits))
    step_jump = jump(along, axes[along].period)
    step_jump[COLUMN] = 0  # It counts within the period.
    grad, weight, *_ = problem.big
    constants = {
        "Grad": grad.dtype,
        "Weight": weight.dtype,
        "Src": problem.src,
        "Value": problem.sum,
        "First": first.dtype,
        "Second": second.dtype,
        "BIG_ARRAYS": len(digits[0][1]),
        "RANK": len(digits),
        **index_map_constants(problem.src_axes),
        "WIDTH": width,
        "WHOLE_VECTORS": True,
        "WEIGHT_ACCESS": weight.access(width, *[axis.strides[WEIGHT] for axis in axes]),
        "UNROLL": items,
        "STEPS": steps_at_once,
        "SUMS_GRAD_X": sums_grad_x,
        "SUMS_LANES": across == 0,
        "COLLAPSES": collapses,
        "THREADS": THREADS,
        "BLOCKS": BLOCKS,
    }
    bits = index_bits(
        *[span(axes, index) for index in range(len(problem.big))],
        big_size(axes),
        teams.threads,
        2 * steps_at_once * axes[along].extent,
        small_span(problem.src_axes),
        map_span(problem.src_axes),
    )
    written = first.size * first.dtype.size + second.size * math.prod(partials) * second.dtype.size
    return Launch(
        Variant(PACKAGE, "cross", bits, tuple(constants.items())),
        grid=(ceil_div(teams.threads, teams.block), 1),
        threads=teams.block,
        arrays={
            **{name: name for name in ("grad", "weight", "src")},
            "grad_x": None if sums_grad_x else "grad_x",
            "first": first.name,
            "second": second.name,
        },
        params=Struct(
            digits=[Struct(count=count, strides=strides) for count, strides in digits],
            element_jump=jump(0, 1),
            item_jump=jump(across, 1 if across else lanes * width),
            step_jump=step_jump,
            threads=teams.threads,
            steps=axes[along].tiles,
            columns=axes[0].period,
            rows=axes[across].extent,
            extent=axes[along].extent,
            src_map=index_map_struct(problem.src_axes),
        ),
        bytes_read=problem.stored_bytes(0) + problem.stored_bytes(WEIGHT),
        bytes_written=written + (0 if sums_grad_x else problem.stored_bytes(GRAD_X)),
        shared_bytes=steps_at_once * teams.shared_bytes(problem.sum),
    )
