"""The gradient of an operand that was broadcast, with no temporary of the big tensor's size.

It is the sum of `big * tessellated source` over the broadcast axes. Once each tiled axis of `big`
is viewed as (tile, period), the source is a plain broadcast `weight` of `backward`.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _calls
from .._arguments import as_dtype
from .._dtypes import DType, accumulator, mixes_half_and_float32
from .._frameworks.base import Signature
from .._frameworks.torch import TORCH
from .._layout import VECTOR_BYTES, Layout, Shape, dense_strides, memory_order
from .._tiling import pad_rank
from .tensors import empty

LONG_RUN = 256
"""Elements that `big` and the weight should share in a row: a warp's 16-byte loads of halves."""

LEAST_SHRINKAGE = 16
"""A widened source must be this many times smaller than `big`."""


class _View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.as_strided(self.shape, self.strides, tensor.storage_offset() + self.offset)


class _Piece(NamedTuple):
    """A box of `big` in which no axis is ragged."""

    big: _View
    weight: _View
    out: _View

    def add_up(
        self, big: Tensor, weight: Tensor, dtype: torch.dtype, out: Tensor | None, accumulate: bool
    ) -> Tensor:
        terms, factors = self.big.of(big), self.weight.of(weight)
        sums: Tensor = _calls.backward(
            TORCH, terms, self.out.shape, 0, None, factors, dtype, out, accumulate, "auto"
        )
        return sums


class _Recipe(NamedTuple):
    copy: Layout | None
    """Of the source, if it must be shifted, widened or cast to serve as the weight."""
    out: Layout
    pieces: tuple[_Piece, ...]
    accumulate: bool
    """Whether several pieces meet in one element of `out`, which then has the accumulator type."""


def collapsed_layout(big: Layout, shape: Shape, dtype: DType) -> Layout:
    """A fresh array of `shape`, in `big`'s memory order."""
    missing = len(big.shape) - len(shape)
    order = [axis - missing for axis in memory_order(big.shape, big.strides) if axis >= missing]
    return Layout.dense(shape, dtype, big.device, order)


def collapse(
    big: Tensor, source: Tensor, shape: Shape, dtype: torch.dtype, shifts: Shape
) -> Tensor:
    big, source = TORCH.adopt("big", big), TORCH.adopt("source", source)
    recipe = _recipe(TORCH.signature(big), TORCH.signature(source), any(shifts), shape, dtype)
    if not recipe.pieces:
        return empty(recipe.out).zero_()
    weight = _tessellate(source, shifts, recipe.copy) if recipe.copy else source
    if len(recipe.pieces) == 1 and _in_c_order(recipe.out):
        return recipe.pieces[0].add_up(big, weight, dtype, None, False).resize_(shape)
    out = empty(recipe.out).zero_() if recipe.accumulate else empty(recipe.out)
    for piece in recipe.pieces:
        piece.add_up(big, weight, out.dtype, piece.out.of(out), recipe.accumulate)
    return out.to(dtype)


def _tessellate(source: Tensor, shifts: Shape, layout: Layout) -> Tensor:
    source = source.to(TORCH.native_dtype(layout.dtype))
    if source.ndim < len(layout.shape):
        source = source.view(pad_rank(tuple(source.shape), len(layout.shape)))
    out = None if _in_c_order(layout) else empty(layout)
    copy: Tensor = _calls.forward(TORCH, source, layout.shape, 0, shifts or None, out)
    return copy


@lru_cache(_calls.CACHED_CALLS)
def _in_c_order(layout: Layout) -> bool:
    """If so a call's own result will do, which spares the checks on an `out`."""
    return layout.strides == dense_strides(layout.shape)


@lru_cache(_calls.CACHED_CALLS)
def _recipe(
    big_key: Signature, source_key: Signature, shifted: bool, shape: Shape, native: torch.dtype
) -> _Recipe:
    big, source = TORCH.layout("big", big_key), TORCH.layout("source", source_key)
    dtype, rank = as_dtype("dtype", native), len(big.shape)
    if big.size == 0:
        return _Recipe(None, collapsed_layout(big, shape, dtype), (), False)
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
    return _Recipe(copy, out, tuple(map(_piece, itertools.product(*parts))), accumulate)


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
    least = -(-LONG_RUN // (run * step)) * step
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


def _piece(parts: tuple[_Part, ...]) -> _Piece:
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
    return _Piece(
        _View(shape, big_strides, big_offset),
        _View(shape, weight_strides, 0),
        _View(out_shape, out_strides, out_offset),
    )
