"""Describes the launch of any reduction kernel, and fills the `ReduceParams` of `reduce.cuh`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from tessreduce._core.program import Summary
from tessreduce._runtime.cuda.hardware import CACHE_LINE_BYTES
from tessreduce._runtime.cuda.launch import Launch, Variant
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access

from ...axes import most_terms, small_size
from ...axis import Axis
from . import PACKAGE, indices
from .sum_problem import KernelProblem
from .terms import Loader, Unroll


class ReductionLaunch(Launch):
    def in_clusters_of(self, blocks: int) -> Self:
        reduce = self.params["reduce"]
        cluster = Struct(reduce["cluster"], others=blocks - 1)
        params = Struct(self.params, reduce=Struct(reduce, split_blocks=blocks, cluster=cluster))
        return self._replace(grid=(self.grid[0], blocks), params=params, clustered=blocks > 1)

    def summary(self) -> Summary:
        constants, split, summary = dict(self.variant.constants), self.grid[1], super().summary()
        detail = f"{summary.detail}, {constants['UNROLL']} loads of "
        detail += f"{constants['WIDTH']} elements at a time"
        if split > 1:
            detail += f", {split:,} blocks to {'a cluster' if self.clustered else 'an output'}"
        return summary._replace(detail=detail)


class Split(NamedTuple):
    blocks: int = 1  # This many blocks share the terms of each output.
    clustered: bool = False  # Without a cluster, a second launch must add up their sums.


class Grid(NamedTuple):
    items: Sequence[int]  # It counts the work items along each axis.
    inner_out: Axis  # Positions on the inner axis count along this axis of the result.
    blocks: int
    threads: int
    split: Split = Split()
    outputs: int = 0  # A block that may be in a cluster has this many outputs.
    shared_sums: int = 0  # A block keeps this many in shared memory, followed by its cluster's.


def out_access(loader: Loader) -> Access:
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
    """Add what all reduction kernels share to one kernel's own `params` and `constants`."""
    problem, axes, (split, clustered) = loader.problem, loader.axes, grid.split
    copies, inbox = (1, grid.outputs * ((split - 1) | 1)) if clustered else (split, 0)
    spans = [max(indices.span(axes, index), each.reach) for index, each in enumerate(problem.big)]
    bits = indices.index_bits(
        problem.tuning,
        # The inputs' offsets may use the spare bit. Those of `grad_x` also number its elements.
        max(spans[:2]) // 2 + loader.width,
        *spans[2:],
        *[max(axis.extent, axis.period) for axis in axes],
        *map(indices.map_span, (problem.axes, problem.src_axes)),
        unroll.loads * unroll.step // 2,
        grid.blocks * grid.threads,
        copies * small_size(problem.axes),
        problem.out.reach,
        most_terms(axes),
    )
    constants, written = constants | _constants(loader, unroll), problem.bytes_written
    return ReductionLaunch(
        Variant(PACKAGE, kernel, bits, tuple(constants.items())),
        grid=(grid.blocks, split),
        threads=grid.threads,
        arrays=problem.arrays(),
        params=Struct(reduce=_reduce_struct(loader, unroll, grid), **params),
        bytes_read=problem.bytes_read + written * problem.accumulate,
        bytes_written=written * copies,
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
        "FINISHES_PAIRS": bool(problem.unweighted_sum) and not problem.src,
        "BIG_ARRAYS": len(problem.big),
        "RANK": loader.rank,
        "BASES": loader.rank - 1,
        **indices.index_map_constants(problem.src_axes, others=problem.axes),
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
    split, clustered = grid.split
    tiles = [axis.tiles for axis in axes]  # The direct kernel has no use for them, or for `steps`.
    tiles[unroll.axis] = unroll.step // unrolled.period
    jump = [unroll.step * stride for stride in unrolled.strides]
    ones = [1] * (loader.rank - len(axes))
    padded = indices.pad_to_compiled_rank(axes)
    return Struct(
        prefetched=_prefetched_lines(problem),
        split_blocks=split,
        starts=[operand.start for operand in problem.big],
        items=[*grid.items, *ones][:-1],
        tiles=[*tiles, *ones][:-1],
        axes=[Struct(extent=a.extent, period=a.period, strides=a.strides) for a in padded],
        unroll=Struct(axis=unroll.axis, step=unroll.step, jump=jump),
        steps=math.prod(tiles),
        ends=[each.start + indices.end_of(problem.axes, i) for i, each in enumerate(problem.big)],
        out_start=problem.out.start,
        split_stride=0 if clustered else small_size(problem.axes),
        out=[*map(out_struct, (grid.inner_out, *padded[1:]))],
        launches_dependent=_next_may_start_early(problem, split),
        cluster=Struct(others=split - 1 if clustered else 0, inbox=grid.shared_sums),
        src_map=indices.index_map_struct(problem.src_axes),
    )


def _prefetched_lines(problem: KernelProblem) -> int:
    """The prefetch starts at the gradient's address, so terms that start elsewhere get none."""
    if problem.pass_index or problem.big[0].start or problem.axes[-1].extent == 0:
        return 0
    length = indices.end_of(problem.axes, 0) * problem.term_bytes
    is_sparse = problem.stored_bytes(0) < problem.tuning.min_prefetch_density * length
    return 0 if is_sparse else min(length, problem.tuning.prefetch_bytes) // CACHE_LINE_BYTES


def _next_may_start_early(problem: KernelProblem, split_blocks: int) -> bool:
    writes_scratch = any(name.startswith("partials") for name in problem.targets)
    most = problem.tuning.early_launch_bytes // split_blocks
    return problem.precedes_region or (writes_scratch and problem.bytes_written <= most)
