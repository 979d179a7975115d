"""The gradient of an operand that was broadcast, with no temporary of the big tensor's size.

It is the sum of `grad * tessellated src` over the broadcast axes. Once each tiled axis of `grad` is
viewed as (tile, period), the source is a plain broadcast `weight` of a reduction.
"""

import itertools
import math
from collections.abc import Callable, Sequence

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


def lower(problem: Unbroadcast, lower_step: Callable[[Problem], Runner]) -> Runner:
    index_map, grad, src, out = problem
    if grad.size == 0:
        return lambda *tensors: empty(out).zero_()
    # The source is copied if it must be cast, shifted or widened to serve as the weight.
    cropped = tuple(map(min, index_map.periods, grad.shape))
    periods, weight, tessellate = _widen(grad, cropped), src, None
    if casts := src.dtype != grad.dtype and not mixes_half_and_float32(src.dtype, grad.dtype):
        src = src.dense_like(accumulator(grad.dtype))
    if casts or index_map.is_shifted or periods != cropped:
        weight = grad.dense_like(src.dtype, periods)
        to_periods = index_map._replace(extents=periods)
        tessellate = lower_step(Expand(to_periods, "copy", None, src, weight))
    # Where several regions meet in one element, they add up in the accumulator's type.
    by_axis = list(map(regions, grad.shape, periods))
    pairs = zip(out.broadcast_to(grad.shape).strides, by_axis)
    accumulate = any(stride == 0 and len(own) > 1 for stride, own in pairs)
    total = out._replace(dtype=accumulator(grad.dtype, out.dtype)) if accumulate else out
    arrays = grad, weight.broadcast_to(periods), total.broadcast_to(grad.shape)
    sums = []
    for chosen in itertools.product(*by_axis):
        views, offsets = _views(chosen, *arrays)
        region_map = IndexMap.of(views[0].shape, views[2].shape, ())
        sums.append((lower_step(Reduce(region_map, *views, accumulate)), views, offsets))

    def run(terms: Tensor, factors: Tensor, _: None) -> Tensor:
        if tessellate:
            factors = tessellate(None, empty(src).copy_(factors) if casts else factors, None)
        result = empty(total).zero_() if accumulate else empty(total)
        for reduce, views, offsets in sums:
            reduce(*map(_as_view, (terms, factors, result), views, offsets))
        return result if total == out else result.to(Tensors.native_dtype(out.dtype))

    return run


def _views(
    chosen: Sequence[Region], grad: Layout, weight: Layout, out: Layout
) -> tuple[tuple[Layout, Layout, Layout], Shape]:
    """Those of the three arrays for a region of each axis, and their offsets."""
    modes, grad_offset, out_offset = [], 0, 0
    steps = zip(grad.strides, weight.strides, out.strides)
    for region, period, (in_grad, in_weight, in_out) in zip(chosen, weight.shape, steps):
        modes.append((region.tiles, in_grad * period, 0, in_out * period))
        modes.append((region.length, in_grad, in_weight, in_out))
        grad_offset += region.start * in_grad
        out_offset += region.start * in_out
    shape, *strides = zip(*([mode for mode in modes if mode[0] > 1] or [(1, 0, 0, 0)]))
    kept = tuple(extent if stride else 1 for extent, stride in zip(shape, strides[2]))
    terms, factors = grad.view(shape, strides[0], grad_offset), weight.view(shape, strides[1], 0)
    return (terms, factors, out.view(kept, strides[2], out_offset)), (grad_offset, 0, out_offset)


def _as_view(tensor: Tensor, layout: Layout, offset: int) -> Tensor:
    return tensor.as_strided(layout.shape, layout.strides, tensor.storage_offset() + offset)


def _widen(grad: Layout, periods: Shape) -> Shape:
    """Multiplies the innermost periods until kernels can read the weight with wide loads.

    They can if it runs alongside `grad` for long, or stays constant for long.
    """
    inner_first = [a for a in memory_order(grad.shape, grad.strides)[::-1] if grad.shape[a] > 1]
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
