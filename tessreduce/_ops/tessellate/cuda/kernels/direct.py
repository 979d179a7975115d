"""Describes a launch of `direct.cu`."""

import math

from tessreduce._core.layout import ceil_div, next_power_of_two
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from ...axes import are_regular, unit_axis
from .indices import axis_map_structs, irregular_mask
from .margins import NO_PADDING, Padding
from .reduce import Grid, out_access, out_struct, reduction_launch
from .sum_problem import KernelProblem
from .terms import Loader, Unroll, fullest


def launch(
    loader: Loader,
    items: int,
    terms_at_once: int,
    transposed: int | None = None,
    padding: Padding = NO_PADDING,
) -> Launch:
    """Give each thread `items` work items, and `terms_at_once` terms of each, if registers allow.

    The items lie on the axis that they fill best, or on the `transposed` axis, along which `out` is
    contiguous. That axis must be regular and have no margins. The inner axis's shift must split no
    vector. With `padding`, the loader describes only the middle.
    """
    (inner, *outer), width, axes = loader.axes, loader.width, loader.axes
    counts = [ceil_div(inner.period, width), *[axis.period for axis in outer]]
    has_margins, tuning = padding.has_margins, loader.problem.tuning
    regular = [index for index, axis in enumerate(axes) if axis.is_regular and index >= has_margins]
    threads, resident = tuning.direct_block_size, tuning.direct_blocks_per_sm
    loads = loader.loads_fitting(items * terms_at_once)
    items, transposes = min(items, loads), transposed is not None
    if has_margins or len(regular) < len(axes):  # Term counts are uneven, and items may be few.
        threads, resident = tuning.uneven_block_size, tuning.uneven_blocks_per_sm
        items = min(items, next_power_of_two(max([counts[index] for index in regular])))
        loads = min(loads, items * terms_at_once)
    axis = regular[fullest([counts[index] for index in regular], items)]
    axis = axis if transposed is None else transposed
    counts[axis] = ceil_div(counts[axis], items)  # This counts each thread's first item.
    # Beside the loads of several terms, wider stores would save too little to repay more variants.
    stored = _stored_width(loader, axis, items) if transposes and terms_at_once == 1 else 1
    total, maps = math.prod(counts), axis_map_structs(axes)
    return reduction_launch(
        "direct",
        loader,
        Unroll(axis, items, 1 if transposes else counts[axis] * (1 if axis else width)),
        Grid(counts, inner, ceil_div(total, threads), threads),
        Struct(items=total, unrolled=out_struct(axes[axis]), margins=padding.struct(), maps=maps),
        THREADS=threads,
        BLOCKS=resident,
        TERMS_AT_ONCE=loads // items,
        TRANSPOSES=transposes,
        STORED=stored,
        OUT_ACCESS=out_access(loader),
        IRREGULAR=irregular_mask(axes),
        IRREGULAR_AXES=len(maps),
        **padding.constants(width),
    )


def _stored_width(loader: Loader, index: int, items: int) -> int:
    """Return the widest aligned vector of `out` along an axis that holds no more than `items`."""
    axis, out = loader.axes[index], loader.problem.out
    others = [each.small_stride for at, each in enumerate(loader.axes) if at != index]
    steps = items, axis.period, axis.shift, *others
    return out.widest_vector(*steps) if axis.small_stride == 1 else 1


def with_unit_axis(problem: KernelProblem) -> KernelProblem:
    """Add an axis for the launch to unroll on, if the outer axes are all irregular."""
    if any(axis.is_regular for axis in problem.axes[1:]):
        return problem
    return problem._replace(axes=(*problem.axes, unit_axis(len(problem.big))))


def runs_loader(problem: KernelProblem) -> Loader | None:
    """Return a loader if the inner axis is a short, summed row, and rows fill whole vectors."""
    (inner, *outer), width = problem.axes, problem.width
    is_run = inner.period == inner.stride == 1 and 1 < inner.extent <= problem.tuning.max_run_length
    # A dependent launch can't use such loads: see `Load<T, Access::runs>`.
    if not is_run or not outer or len(problem.big) > 1 or problem.pass_index:
        return None
    across, *rest = outer
    tile_stride = across.period * across.stride if across.tiles > 1 else 0
    aligned = problem.big[0].is_aligned(width, tile_stride, *[axis.stride for axis in rest])
    unsplit = across.shift == 0 or across.shift % width == across.period % width == 0
    fits = are_regular((inner, across)) and across.period >= width > 1
    if aligned and unsplit and fits and across.continues(inner):
        return Loader(problem, problem.axes[1:], width, run=inner.extent)
    return None
