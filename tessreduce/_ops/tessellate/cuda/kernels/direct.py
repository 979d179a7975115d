"""The launch of `direct.cu`."""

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

_EVEN, _UNEVEN = (256, 3), (128, 5)
"""A block's threads, and the blocks that a multiprocessor must hold. Where outputs differ in their
terms, a block waits for its slowest warp, and registers are short. The first then costs up
to 18%."""

_LONGEST_RUN = 7
"""Without such loads, bfloat16 rows of 5 take 51% longer. With them, rows of 8 and 9 take 6%."""


def launch(
    loader: Loader,
    items: int,
    terms_at_once: int,
    transposed: int | None = None,
    padding: Padding = NO_PADDING,
) -> Launch:
    """Each thread takes so many work items and terms of each at once, if its registers allow.

    Its items lie on the axis that they fill best, or on the `transposed` one, along which `out`
    is contiguous. That axis must be regular, and have no margins. The inner axis's shift must cut
    no vector in two. With `padding`, the loader is for its middle.
    """
    (inner, *outer), width, axes = loader.axes, loader.width, loader.axes
    counts = [ceil_div(inner.period, width), *[axis.period for axis in outer]]
    has_margins = padding.has_margins
    regular = [index for index, axis in enumerate(axes) if axis.is_regular and index >= has_margins]
    is_uneven = has_margins or len(regular) < len(axes)
    threads, resident = _UNEVEN if is_uneven else _EVEN
    loads = loader.loads_fitting(items * terms_at_once)
    items, transposes = min(items, loads), transposed is not None
    if is_uneven:  # There may then be few items to choose from.
        items = min(items, next_power_of_two(max([counts[index] for index in regular])))
        loads = min(loads, items * terms_at_once)
    axis = regular[fullest([counts[index] for index in regular], items)]
    axis = axis if transposed is None else transposed
    counts[axis] = ceil_div(counts[axis], items)  # The first of each thread's.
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
        OUT_ACCESS=out_access(loader),
        IRREGULAR=irregular_mask(axes),
        IRREGULAR_AXES=len(maps),
        **padding.constants(width),
    )


def with_unit_axis(problem: KernelProblem) -> KernelProblem:
    """With an axis that a launch can unroll on, if the outer ones are all irregular."""
    if any(axis.is_regular for axis in problem.axes[1:]):
        return problem
    return problem._replace(axes=(*problem.axes, unit_axis(len(problem.big))))


def runs_loader(problem: KernelProblem) -> Loader | None:
    """For an inner axis that is a short row and sums to one value, if rows lie in whole vectors."""
    (inner, *outer), width = problem.axes, problem.width
    is_short_row = inner.period == inner.stride == 1 and 1 < inner.extent <= _LONGEST_RUN
    # A dependent launch can't use such loads: see `Load<T, Access::runs>`.
    if not is_short_row or not outer or len(problem.big) > 1 or problem.pass_index:
        return None
    across, *rest = outer
    tile_stride = across.period * across.stride if across.tiles > 1 else 0
    aligned = problem.big[0].is_aligned(width, tile_stride, *[axis.stride for axis in rest])
    uncut = across.shift == 0 or across.shift % width == across.period % width == 0
    fits = are_regular((inner, across)) and across.period >= width > 1
    if aligned and uncut and fits and across.continues(inner):
        return Loader(problem, problem.axes[1:], width, run=inner.extent)
    return None
