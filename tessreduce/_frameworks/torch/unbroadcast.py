"""The gradient of an operand that was broadcast, with no temporary of the big tensor's size.

It is the sum of `grad * tessellated src` over the broadcast axes. Once each tiled axis of `grad` is
viewed as (tile, period), the source is a plain broadcast `weight` of a reduction.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from ..._core.dtypes import DType, accumulator, mixes_half_and_float32
from ..._core.index_map import IndexMap
from ..._core.layout import VECTOR_BYTES, Layout, Shape, ceil_div, memory_order
from ..._core.problem import Expand, Problem, Reduce, Unbroadcast
from ..._core.program import Runner
from ..._core.regions import Region, regions
from .tensors import Tensors, empty

LONG_RUN = 256
"""Elements that `grad` and the weight should share in a row: a warp's 16-byte loads of halves."""

LEAST_SHRINKAGE = 16
"""A widened source must be this many times smaller than `grad`."""


class RegionSum(NamedTuple):
    """The reduction of one region, whose arrays are views at these offsets."""

    problem: Reduce
    grad_offset: int
    out_offset: int


class Recipe(NamedTuple):
    copy: Expand | None
    """Of the source, if it must be shifted, widened or cast to serve as the weight."""
    total: Layout
    """It has the accumulator's type if several regions meet in one element."""
    sums: tuple[RegionSum, ...]


def lower(problem: Unbroadcast, lower_step: Callable[[Problem], Runner]) -> Runner:
    if problem.grad.size == 0:
        return lambda grad, src, out: empty(problem.out).zero_()
    copy, total, sums = plan(problem)
    tessellate = lower_step(copy) if copy else None
    runners = [lower_step(each.problem) for each in sums]
    dtype = Tensors.native_dtype(problem.out.dtype)

    def run(grad: Tensor, weight: Tensor, out: None) -> Tensor:
        if copy and tessellate:
            weight = weight if copy.src == problem.src else empty(copy.src).copy_(weight)
            weight = tessellate(None, weight, None)
        result = empty(total).zero_() if sums[0].problem.accumulate else empty(total)
        for reduce, (views, grad_offset, out_offset) in zip(runners, sums):
            assert views.weight
            terms, factors = _view(grad, views.grad, grad_offset), _view(weight, views.weight, 0)
            reduce(terms, factors, _view(result, views.out, out_offset))
        return result if total == problem.out else result.to(dtype)

    return run


def plan(problem: Unbroadcast) -> Recipe:
    index_map, grad, src, out = problem
    cropped = tuple(map(min, index_map.periods, grad.shape))
    periods, copy = _widen(grad, cropped), None
    if src.dtype != grad.dtype and not mixes_half_and_float32(src.dtype, grad.dtype):
        src = src.dense_like(accumulator(grad.dtype))
    if src != problem.src or index_map.is_shifted or periods != cropped:
        to_periods = index_map._replace(extents=periods)
        copy = Expand(to_periods, "copy", None, src, grad.dense_like(src.dtype, periods))
    weight = (copy.out if copy else src).broadcast_to(periods)
    by_axis = list(map(regions, grad.shape, periods))
    summed = (not stride for stride in out.broadcast_to(grad.shape).strides)
    accumulate = any(is_summed and len(own) > 1 for is_summed, own in zip(summed, by_axis))
    total = out._replace(dtype=accumulator(grad.dtype, out.dtype)) if accumulate else out
    arrays = grad, weight, total.broadcast_to(grad.shape)
    sums = (_sum(chosen, *arrays, accumulate) for chosen in itertools.product(*by_axis))
    return Recipe(copy, total, tuple(sums))


def _sum(
    chosen: Sequence[Region], grad: Layout, weight: Layout, out: Layout, accumulate: bool
) -> RegionSum:
    """`chosen` holds a region of each axis."""
    modes = []  # Each with its extent, and its strides in the three arrays.
    steps = zip(grad.strides, weight.strides, out.strides)
    for region, period, (in_grad, in_weight, in_out) in zip(chosen, weight.shape, steps):
        modes.append((region.tiles, in_grad * period, 0, in_out * period))
        modes.append((region.length, in_grad, in_weight, in_out))
    shape, *strides = zip(*([mode for mode in modes if mode[0] > 1] or [(1, 0, 0, 0)]))
    kept = tuple(extent if stride else 1 for extent, stride in zip(shape, strides[2]))
    grad_offset, out_offset = (
        sum(region.start * stride for region, stride in zip(chosen, each.strides))
        for each in (grad, out)
    )
    problem = Reduce(
        IndexMap.of(shape, kept, ()),
        grad.view(shape, strides[0], grad_offset),
        weight.view(shape, strides[1], 0),
        out.view(kept, strides[2], out_offset),
        accumulate,
    )
    return RegionSum(problem, grad_offset, out_offset)


def _view(tensor: Tensor, layout: Layout, offset: int) -> Tensor:
    return tensor.as_strided(layout.shape, layout.strides, tensor.storage_offset() + offset)


def _widen(grad: Layout, periods: Shape) -> Shape:
    """Multiplies the innermost periods until kernels can read the weight with wide loads.

    They can if it runs alongside `grad` for long, or stays constant for long.
    """
    inner_first = [
        axis for axis in memory_order(grad.shape, grad.strides)[::-1] if grad.shape[axis] > 1
    ]
    constant = itertools.takewhile(lambda axis: periods[axis] == 1, inner_first)
    if math.prod(grad.shape[axis] for axis in constant) >= LONG_RUN:
        return periods
    wide, run = list(periods), 1
    for axis in inner_first:
        extent, period = grad.shape[axis], periods[axis]
        wide[axis] = min(extent, period * _copies(run * period, extent // period, grad.dtype))
        run *= wide[axis]
        if run >= LONG_RUN:
            break
    return tuple(wide) if math.prod(wide) * LEAST_SHRINKAGE <= grad.size else periods


def _copies(run: int, tiles: int, dtype: DType) -> int:
    """How many copies of `run` make a long run of whole vectors. A divisor of `tiles` is best."""
    step = VECTOR_BYTES // math.gcd(VECTOR_BYTES, run * dtype.size)
    least = ceil_div(LONG_RUN, run * step) * step
    return next((copies for copies in range(least, 4 * least, step) if tiles % copies == 0), least)
