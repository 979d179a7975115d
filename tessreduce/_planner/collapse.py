"""The gradient of an operand that was broadcast, with no temporary of the big tensor's size.

It is the sum of `big * tessellated source` over the broadcast axes. Once each tiled axis of `big`
is viewed as (tile, period), the source is a plain broadcast `weight` of `backward`.
"""

import itertools
import math
from typing import NamedTuple

from .._dtypes import DType, accumulator, mixes_half_and_float32
from .._layout import VECTOR_BYTES, Layout, Shape, memory_order
from .._tiling import pad_rank
from .modes import ceil_div

LONG_RUN = 256
"""Elements that `big` and the weight should share in a row: a warp's 16-byte loads of halves."""

LEAST_SHRINKAGE = 16
"""A widened source must be this many times smaller than `big`."""


class View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int


class Piece(NamedTuple):
    """A box of `big` in which no axis is ragged."""

    big: View
    weight: View
    out: View


class Recipe(NamedTuple):
    copy: Layout | None
    """Of the source, if it must be shifted, widened or cast to serve as the weight."""
    out: Layout
    pieces: tuple[Piece, ...]
    accumulate: bool
    """Whether several pieces meet in one element of `out`, which then has the accumulator type."""


def collapsed_layout(big: Layout, shape: Shape, dtype: DType) -> Layout:
    """A fresh array of `shape`, in `big`'s memory order."""
    missing = len(big.shape) - len(shape)
    order = [axis - missing for axis in memory_order(big.shape, big.strides) if axis >= missing]
    return Layout.dense(shape, dtype, big.device, order)


def plan_collapse(big: Layout, source: Layout, shifted: bool, shape: Shape, dtype: DType) -> Recipe:
    rank = len(big.shape)
    if big.size == 0:
        return Recipe(None, collapsed_layout(big, shape, dtype), (), False)
    cropped = tuple(map(min, pad_rank(source.shape, rank), big.shape))
    periods, copy = _widen(big, cropped), None
    if source.dtype != big.dtype and not mixes_half_and_float32(source.dtype, big.dtype):
        copy = collapsed_layout(big, periods, accumulator(big.dtype))
    elif shifted or periods != cropped:
        copy = collapsed_layout(big, periods, source.dtype)
    weight = (copy or source).broadcast_to(periods)
    kept = pad_rank(shape, rank)
    accumulate = any(
        own == 1 and extent % period for own, extent, period in zip(kept, big.shape, periods)
    )
    out = collapsed_layout(big, shape, accumulator(big.dtype, dtype) if accumulate else dtype)
    strides = zip(big.strides, weight.strides, out.broadcast_to(big.shape).strides)
    parts = map(_parts, big.shape, periods, strides)
    return Recipe(copy, out, tuple(map(_piece, itertools.product(*parts))), accumulate)


def _widen(big: Layout, periods: Shape) -> Shape:
    """Multiplies the innermost periods until kernels can read the weight with wide loads.

    They can if it runs alongside `big` for long, or stays constant for long.
    """
    inner_first = [
        axis for axis in memory_order(big.shape, big.strides)[::-1] if big.shape[axis] > 1
    ]
    constant = itertools.takewhile(lambda axis: periods[axis] == 1, inner_first)
    if math.prod(big.shape[axis] for axis in constant) >= LONG_RUN:
        return periods
    wide, run = list(periods), 1
    for axis in inner_first:
        extent, period = big.shape[axis], periods[axis]
        wide[axis] = min(extent, period * _copies(run * period, extent // period, big.dtype))
        run *= wide[axis]
        if run >= LONG_RUN:
            break
    return tuple(wide) if math.prod(wide) * LEAST_SHRINKAGE <= big.size else periods


def _copies(run: int, tiles: int, dtype: DType) -> int:
    """How many copies of `run` make a long run of whole vectors. A divisor of `tiles` is best."""
    step = VECTOR_BYTES // math.gcd(VECTOR_BYTES, run * dtype.size)
    least = ceil_div(LONG_RUN, run * step) * step
    return next((copies for copies in range(least, 4 * least, step) if tiles % copies == 0), least)


class _Part(NamedTuple):
    """Whole tiles of one axis, or its ragged end. Strides are `big`'s, the weight's and `out`'s."""

    start: int
    tiles: int
    period: int
    strides: Shape


def _parts(extent: int, period: int, strides: Shape) -> list[_Part]:
    tiles, rest = divmod(extent, period)
    whole = _Part(0, tiles, period, strides)
    return [whole, _Part(extent - rest, 1, rest, strides)] if rest else [whole]


def _piece(parts: tuple[_Part, ...]) -> Piece:
    modes = []
    big_offset = out_offset = 0
    for start, tiles, period, (big, weight, out) in parts:
        modes += [(tiles, big * period, 0, out * period), (period, big, weight, out)]
        big_offset += start * big
        out_offset += start * out
    shape, big_strides, weight_strides, out_strides = zip(
        *([mode for mode in modes if mode[0] > 1] or [(1, 0, 0, 0)])
    )
    out_shape = tuple(extent if stride else 1 for extent, stride in zip(shape, out_strides))
    return Piece(
        View(shape, big_strides, big_offset),
        View(shape, weight_strides, 0),
        View(out_shape, out_strides, out_offset),
    )
