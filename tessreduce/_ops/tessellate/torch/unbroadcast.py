"""The gradient of an operand that was broadcast, with no temporary of the big tensor's size.

It is the sum of `grad * tessellated src` over the broadcast axes. Once each tiled axis of `grad` is
viewed as (tile, period, block), the source is a plain broadcast `weight` of a reduction.
"""

import itertools
import math
import operator
from collections.abc import Sequence

from torch import Tensor

from tessreduce._core.dtypes import DType, accumulator
from tessreduce._core.layout import VECTOR_BYTES, Layout, Shape, ceil_div, memory_order, round_up
from tessreduce._core.program import Runner
from tessreduce._frameworks.torch.tensors import TENSORS, empty, rounded

from .. import tuning
from ..axis import Axis
from ..index_map import IndexMap
from ..problems import Expand, Reduce, Unbroadcast
from ..regions import Region, regions


def lower(problem: Unbroadcast) -> Runner:
    index_map, grad, src, out = problem.index_map, problem.grad, problem.src, problem.out
    if grad.size == 0 or src.size == 0:
        return lambda *tensors: empty(out).zero_()
    # The source is copied if it must be shifted, mirrored or widened to serve as the weight.
    # It is never stretched: the regions' views see to that.
    halves = [axis.by_blocks() for axis in index_map.axes()]
    to_blocks, to_source = [half for half, _ in halves], [half for _, half in halves]
    cropped = tuple(axis.span for axis in to_source)
    # Widening continues `to_source` along the big axis, which is wrong if that is stretched. The
    # whole map is asked, because `to_blocks` has no stretch on an axis that lies within one block.
    is_stretched = any(axis.stretch > 1 for axis in index_map.axes())
    periods, weight, tessellate = cropped if is_stretched else _widen(grad, cropped), src, None
    widened = [a._replace(extent=n).canonical() for a, n in zip(to_source, periods)]
    copies = IndexMap.of_axes(widened)
    if copies.is_shifted or not copies.is_regular or periods != cropped:
        weight = grad.dense_like(src.dtype, periods)
        copies = copies._replace(src_shape=index_map.src_shape)
        tessellate = TENSORS.lower(Expand(copies, "copy", None, src, weight))
    # Where several regions meet in one element, they add up in the accumulator's type.
    axes = [axis._replace(period=period).canonical() for axis, period in zip(to_blocks, periods)]
    by_axis = list(map(regions, axes))
    pairs = zip(out.broadcast_to(grad.shape).strides, by_axis)
    accumulate = any(stride == 0 and len(own) > 1 for stride, own in pairs)
    wide = accumulator(grad.dtype, src.dtype, out.dtype)
    total = out._replace(dtype=wide) if accumulate else out
    arrays = grad, weight.broadcast_to(periods), total.broadcast_to(grad.shape)
    sums = []
    for chosen in itertools.product(*by_axis):
        views, offsets = _views(axes, chosen, *arrays)
        region_map = IndexMap.of(views[0].shape, views[2].shape)
        reduction = Reduce(region_map, views[0], views[1], views[2], accumulate)
        sums.append((TENSORS.lower(reduction), views, offsets))

    def run(terms: Tensor, factors: Tensor, _: None) -> Tensor:
        if tessellate:
            factors = tessellate(None, factors, None)
        result = empty(total).zero_() if accumulate else empty(total)
        for reduce, views, offsets in sums:
            reduce(*map(_as_view, (terms, factors, result), views, offsets))
        return result if total == out else rounded(result, out.dtype)

    return run


def lower_gradients(problem: Reduce) -> Runner:
    """Give each gradient of a product a pass of its own, where no kernel gives them together."""
    assert problem.src and problem.grad_x
    grad, weight, src, bias = problem.grad, problem.weight, problem.src, problem.grad_bias
    copies = []
    if grad.dtype.kind == "complex":  # These passes conjugate nothing, so they read copies.
        copies = [problem.grad_x, src := src.dense_like(src.dtype)]
        weight = problem.grad_x.broadcast_to(grad.shape)
    for_x = lower(Unbroadcast(problem.index_map, grad, src, problem.grad_x))
    for_src = TENSORS.lower(Reduce(problem.index_map, grad, weight, problem.out))
    for_bias = [TENSORS.lower(Reduce(bias.index_map, grad, None, bias.layout))] if bias else []

    def run(terms: Tensor, x: Tensor, src: Tensor, _: None) -> tuple[Tensor, ...]:
        if copies:
            x, src = (empty(copy).copy_(each.conj()) for copy, each in zip(copies, (x, src)))
        both = for_x(terms, src, None), for_src(terms, x, None)
        return *both, *[reduce(terms, None, None) for reduce in for_bias]

    return run


def _views(
    axes: Sequence[Axis], chosen: Sequence[Region], grad: Layout, weight: Layout, out: Layout
) -> tuple[tuple[Layout, ...], Shape]:
    """Return the three arrays' views of one region of each axis, and their offsets."""
    modes, offsets = [], [0, 0, 0]
    steps = zip(grad.strides, weight.strides, out.strides)
    for axis, region, (in_grad, in_weight, in_out) in zip(axes, chosen, steps):
        modes.append((region.tiles, in_grad * axis.span, 0, in_out * axis.span))
        modes.append((region.length, in_grad * region.repeats, in_weight, in_out * region.repeats))
        modes.append((region.repeats, in_grad, 0, in_out))
        starts = region.start * in_grad, region.src_start * in_weight, region.start * in_out
        offsets = list(map(operator.add, offsets, starts))
    shape, *strides = zip(*([mode for mode in modes if mode[0] > 1] or [(1, 0, 0, 0)]))
    kept = tuple(extent if stride else 1 for extent, stride in zip(shape, strides[2]))
    views = map(Layout.view, (grad, weight, out), (shape, shape, kept), strides, offsets)
    return tuple(views), tuple(offsets)


def _as_view(tensor: Tensor, layout: Layout, offset: int) -> Tensor:
    return tensor.as_strided(layout.shape, layout.strides, tensor.storage_offset() + offset)


def _widen(grad: Layout, periods: Shape) -> Shape:
    """Multiply the innermost periods until kernels can read the weight with wide loads.

    They can if it runs alongside `grad` for long, or stays constant for long.
    """
    if grad.on_cuda and grad.nbytes < tuning.TUNING.unbroadcast_min_gpu_bytes:
        return periods
    inner_first = [a for a in memory_order(grad.shape, grad.strides)[::-1] if grad.shape[a] > 1]
    constant = itertools.takewhile(lambda axis: periods[axis] == 1, inner_first)
    if math.prod(grad.shape[axis] for axis in constant) >= tuning.TUNING.unbroadcast_run:
        return periods
    wide, run = list(periods), 1
    for axis in inner_first:
        extent, period = grad.shape[axis], periods[axis]
        wide[axis] = min(extent, period * _copies(run * period, extent // period, grad.dtype))
        run *= wide[axis]
        if run >= tuning.TUNING.unbroadcast_run:
            break
    is_small = math.prod(wide) * tuning.TUNING.unbroadcast_min_shrink <= grad.size
    return tuple(wide) if is_small else periods


def _copies(run: int, tiles: int, dtype: DType) -> int:
    """Return how many copies of `run` make a long run of whole vectors, best dividing `tiles`."""
    step = VECTOR_BYTES // math.gcd(VECTOR_BYTES, run * dtype.size)
    least = round_up(ceil_div(tuning.TUNING.unbroadcast_run, run), step)
    return next((copies for copies in range(least, 4 * least, step) if tiles % copies == 0), least)
