"""Describes a launch of `cross.cu`.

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
from . import PACKAGE, indices
from .sum_problem import KernelProblem

WEIGHT, GRAD_X, SECOND, COLUMN = 1, 2, 3, 5


class Groups(NamedTuple):
    axes: Axes  # Their periods are those at which the first sum stops.
    width: int
    across: int  # The second sum runs along this axis.
    along: int  # Threads step along this axis.
    lanes: int  # A group of threads is `rows` by `lanes`, and each thread has `items`.
    rows: int
    items: int
    collapses: bool
    max_block: int

    def shared_bytes(self, sum_dtype: DType) -> int:
        """Return a block's bytes for each step in flight. Groups of rows use two buffers."""
        return 2 * self.max_block * self.width * sum_dtype.size if self.across else 0

    @property
    def spacings(self) -> list[int]:
        """Return how many positions one group covers on each axis."""
        spacings = [self.lanes * self.width] + [1] * (len(self.axes) - 1)
        spacings[self.across] *= self.rows * self.items
        return spacings

    @property
    def counts(self) -> list[int]:
        """Return how many groups lie along each axis."""
        return [ceil_div(axis.period, each) for axis, each in zip(self.axes, self.spacings)]

    @property
    def threads(self) -> int:
        return self.lanes * self.rows * math.prod(self.counts)

    @property
    def block(self) -> int:
        return self.max_block - self.max_block % (self.lanes * self.rows)

    @property
    def first_periods(self) -> list[int]:
        """Return the shape of the first result's partial sums."""
        inner, *outer = self.axes
        return [self.counts[0] if self.collapses else inner.period, *[a.period for a in outer]]

    @property
    def second_partials(self) -> list[int]:
        """Return each axis's factor in the number of partial sums for a second result."""
        counts = [1 if axis.strides[SECOND] else axis.extent for axis in self.axes]
        counts[self.across] = self.counts[self.across]
        return counts


class Target(NamedTuple):
    name: str
    dtype: DType
    size: int


def launch(
    problem: KernelProblem, groups: Groups, steps: int, first: Target, second: Target, sums_x: bool
) -> Launch:
    """Threads load for `steps` at once. The groups' axes have the small strides of `first`."""
    axes, width, across, along, lanes, rows, items, collapses, max_block = groups
    partials = groups.second_partials

    def jump(index: int, positions: int, passed: int = 0) -> list[int]:
        """Return the `Offsets` to move by `positions` on an axis, past `passed` groups."""
        axis, array_stride = axes[index], second.size * math.prod(partials[:index])
        *strides, own = (positions * stride for stride in axis.strides)
        own += array_stride * (passed if index == across else positions * (partials[index] > 1))
        in_first = axis.small_stride * (passed if collapses and index == 0 else positions)
        return [*strides, own, in_first, *[positions * (index == a) for a in (0, across, along)]]

    digits = [(lanes, jump(0, width)), (rows, jump(across, items))]
    pairs = enumerate(zip(groups.counts, groups.spacings))
    digits += [(count, jump(index, spacing, 1)) for index, (count, spacing) in pairs if count > 1]
    digits += [(1, jump(0, 0))] * (indices.compiled_rank(len(digits)) - len(digits))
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
        **indices.index_map_constants(problem.src_axes),
        "WIDTH": width,
        "WHOLE_VECTORS": True,
        "WEIGHT_ACCESS": weight.access(width, *[axis.strides[WEIGHT] for axis in axes]),
        "UNROLL": items,
        "STEPS": steps,
        "SUMS_GRAD_X": sums_x,
        "SUMS_LANES": across == 0,
        "COLLAPSES": collapses,
        "THREADS": max_block,
        "BLOCKS": problem.tuning.cross_blocks_per_sm,
    }
    bits = indices.index_bits(
        problem.tuning,
        *[indices.span(axes, index) for index in range(len(problem.big))],
        big_size(axes),
        groups.threads,
        2 * steps * axes[along].extent,
        indices.map_span(problem.src_axes),
    )
    written = first.size * first.dtype.size + second.size * math.prod(partials) * second.dtype.size
    return Launch(
        Variant(PACKAGE, "cross", bits, tuple(constants.items())),
        grid=(ceil_div(groups.threads, groups.block), 1),
        threads=groups.block,
        arrays={
            **{name: name for name in ("grad", "weight", "src")},
            "grad_x": None if sums_x else "grad_x",
            "first": first.name,
            "second": second.name,
        },
        params=Struct(
            digits=[Struct(count=count, strides=strides) for count, strides in digits],
            element_jump=jump(0, 1),
            item_jump=jump(across, 1 if across else lanes * width),
            step_jump=step_jump,
            threads=groups.threads,
            steps=axes[along].tiles,
            columns=axes[0].period,
            rows=axes[across].extent,
            extent=axes[along].extent,
            src_map=indices.index_map_struct(problem.src_axes),
        ),
        bytes_read=problem.stored_bytes(0) + problem.stored_bytes(WEIGHT),
        bytes_written=written + (0 if sums_x else problem.stored_bytes(GRAD_X)),
        shared_bytes=steps * groups.shared_bytes(problem.sum),
    )
