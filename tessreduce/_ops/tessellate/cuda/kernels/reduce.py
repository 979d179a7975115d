"""The launch of any reduction kernel, with the `ReduceParams` of `reduce.cuh`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from tessreduce._core.program import Summary
from tessreduce._runtime.cuda.launch import Launch, Variant
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access

from ...axes import most_terms, small_size, unit_axis
from ...axis import Axis
from . import PACKAGE
from .indices import (
    end_of,
    index_bits,
    index_map_constants,
    index_map_struct,
    map_span,
    small_span,
    span,
)
from .startup import launches_dependent, prefetched_lines
from .terms import Loader, Unroll

WARP, MOST_THREADS, MOST_BLOCKS = 32, 1024, 2**31 - 1


class ReductionLaunch(Launch):
    def in_clusters_of(self, blocks: int) -> Self:
        reduce = self.params["reduce"]
        cluster = Struct(reduce["cluster"], others=blocks - 1)
        params = Struct(self.params, reduce=Struct(reduce, sharers=blocks, cluster=cluster))
        return self._replace(grid=(self.grid[0], blocks), params=params, clustered=blocks > 1)

    def summary(self) -> Summary:
        constants, sharers, summary = dict(self.variant.constants), self.grid[1], super().summary()
        detail = f"{summary.detail}, {constants['UNROLL']} loads of "
        detail += f"{constants['WIDTH']} elements at a time"
        if sharers > 1:
            detail += f", {sharers:,} blocks to {'a cluster' if self.clustered else 'an output'}"
        return summary._replace(detail=detail)


class Split(NamedTuple):
    """So many blocks share each output. Unless they are a cluster, another launch must finish."""

    blocks: int = 1
    clustered: bool = False


UNSPLIT = Split()


class Grid(NamedTuple):
    """How work items are shared among blocks."""

    items: Sequence[int]
    """How many lie along each axis."""
    inner_out: Axis
    """The axis of the result that positions on the inner axis count along."""
    blocks: int
    threads: int
    split: Split = UNSPLIT
    outputs: int = 0
    """Of a block that may be in a cluster."""
    shared_sums: int = 0
    """That a block keeps in shared memory. Those from the rest of its cluster arrive after them."""


def out_access(loader: Loader) -> Access:
    """For a kernel that stores whole vectors of outputs."""
    (inner, *outer), width = loader.axes, loader.width
    whole = inner.small_stride == 1 and inner.period % width == 0
    aligned = whole and loader.problem.out.is_aligned(width, *[a.small_stride for a in outer])
    return Access.ALIGNED if aligned else Access.STRIDED


def out_struct(axis: Axis) -> Struct:
    """Positions on an irregular axis are the source's own, so nothing shifts them."""
    return Struct(period=axis.period, shift=axis.shift * axis.is_regular, stride=axis.small_stride)


def reduction_launch(
    kernel: str, loader: Loader, unroll: Unroll, grid: Grid, params: Struct, **constants: Any
) -> Launch:
    """`params` and `constants` are the kernel's own, and are joined by those that all share."""
    problem, axes, (sharers, clustered) = loader.problem, loader.axes, grid.split
    partials, inbox = (1, grid.outputs * ((sharers - 1) | 1)) if clustered else (sharers, 0)
    spans = [max(span(axes, index), operand.reach) for index, operand in enumerate(problem.big)]
    bits = index_bits(
        # The inputs' offsets may use the spare bit. Those of `grad_x` also number its elements.
        max(spans[:2]) // 2 + loader.width,
        *spans[2:],
        *[max(axis.extent, axis.period) for axis in axes],
        small_span(problem.src_axes),
        map_span(problem.axes + problem.src_axes),
        unroll.loads * unroll.step // 2,
        grid.blocks * grid.threads,
        partials * small_size(problem.axes),
        small_span(problem.axes),
        problem.out.reach,
        most_terms(axes),
    )
    constants |= _constants(loader, unroll)
    return ReductionLaunch(
        Variant(PACKAGE, kernel, bits, tuple(constants.items())),
        grid=(grid.blocks, sharers),
        threads=grid.threads,
        arrays=problem.arrays(),
        params=Struct(reduce=_reduce_struct(loader, unroll, grid), **params),
        bytes_read=problem.bytes_read + problem.bytes_written * problem.accumulate,
        bytes_written=problem.bytes_written * partials,
        shared_bytes=(grid.shared_sums + inbox) * problem.sum_bytes,
        clustered=clustered,
        is_dependent=problem.pass_index > 0 or problem.follows_region,
    )


def _constants(loader: Loader, unroll: Unroll) -> dict[str, Any]:
    problem = loader.problem
    grad, weight = (*problem.big, problem.big[0])[:2]
    access = (*loader.access, Access.ALIGNED, Access.ALIGNED)
    return {
        "Grad": grad.dtype,
        "Weight": weight.dtype,
        "Src": problem.src or grad.dtype,
        "GradX": weight.dtype if problem.src else problem.sum,
        "Value": problem.sum,
        "Out": problem.out.dtype,
        "Unweighted": (problem.unweighted_sum or problem.out).dtype,
        "PAIRED": bool(problem.unweighted_sum),
        "BIG_ARRAYS": len(problem.big),
        "RANK": loader.rank,
        "BASES": loader.rank - 1,
        **index_map_constants(problem.src_axes, others=problem.axes),
        "WIDTH": loader.width,
        "RUN": loader.run,
        "UNROLL": unroll.loads,
        "WHOLE_VECTORS": loader.whole,
        "MASKS": loader.masks,
        "PEELS": loader.peels,
        "GRAD_ACCESS": access[0],
        "WEIGHT_ACCESS": access[1],
        "GRAD_X_ACCESS": Access.ALIGNED if access[2] is Access.ALIGNED else Access.STRIDED,
        "ROTATES": any(axis.shift and axis.is_regular for axis in problem.axes),
        "OVERLAPS": problem.follows_region,
        "ACCUMULATES": problem.accumulate,
    }


def _reduce_struct(loader: Loader, unroll: Unroll, grid: Grid) -> Struct:
    problem, axes, unrolled = loader.problem, loader.axes, loader.axes[unroll.axis]
    sharers, clustered = grid.split
    tiles = [axis.tiles for axis in axes]  # The direct kernel has no use for them, or for `steps`.
    tiles[unroll.axis] = unroll.step // unrolled.period
    ones = [1] * (loader.rank - len(axes))
    padded = *axes, *[unit_axis(len(problem.big))] * len(ones)
    return Struct(
        prefetched=prefetched_lines(problem),
        sharers=sharers,
        starts=[operand.start for operand in problem.big],
        items=[*grid.items, *ones][:-1],
        tiles=[*tiles, *ones][:-1],
        axes=[Struct(extent=a.extent, period=a.period, strides=a.strides) for a in padded],
        unroll=Struct(
            axis=unroll.axis,
            step=unroll.step,
            jump=[unroll.step * stride for stride in unrolled.strides],
        ),
        steps=math.prod(tiles),
        ends=[each.start + end_of(problem.axes, index) for index, each in enumerate(problem.big)],
        out_start=problem.out.start,
        split_stride=0 if clustered else small_size(problem.axes),
        out=[*map(out_struct, (grid.inner_out, *padded[1:]))],
        launches_dependent=launches_dependent(problem, sharers),
        cluster=Struct(others=sharers - 1 if clustered else 0, inbox=grid.shared_sums),
        src_map=index_map_struct(problem.src_axes),
    )
