"""An index map with its arrays' strides, in its simplest form: few axes, sorted by stride."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from .index_map import IndexMap
from .layout import Layout, Shape, pad_rank


class Axis(NamedTuple):
    """Index `i` of the big arrays meets index `(i + shift) % period` of the small one."""

    extent: int
    period: int
    shift: int
    strides: Shape
    """One for each big array."""
    small_stride: int

    @property
    def stride(self) -> int:
        """In the first big array, whose memory order the work follows."""
        return self.strides[0]

    @property
    def tiles(self) -> int:
        """Counting a ragged last one."""
        return -(-self.extent // self.period)

    @property
    def covered(self) -> int:
        """How many positions of the period are not cropped away."""
        return min(self.extent, self.period)

    def continues(self, inner: Self) -> bool:
        """Whether this axis starts where `inner` ends, in every big array."""
        return self.strides == tuple([stride * inner.extent for stride in inner.strides])


Axes = tuple[Axis, ...]
"""Innermost first."""


def axes_of(index_map: IndexMap, small: Layout, *big: Layout) -> Axes:
    """One axis for each of the index map's, before any simplification."""
    extents, periods, shifts, _ = index_map
    strides = zip(*[layout.strides for layout in big])
    small_strides = pad_rank(small.strides, len(extents), fill=0)
    return tuple(map(Axis, extents, periods, shifts, strides, small_strides))[::-1]


def simplify(axes: Iterable[Axis], big_arrays: int = 1) -> Axes:
    """Drops axes of one element, sorts the rest by stride and merges neighbours. Keeps one."""
    kept = [_without_unused_strides(axis) for axis in axes if not axis.extent == axis.period == 1]
    merged: list[Axis] = []
    for axis in sorted(kept, key=_outwardness):
        if merged and (both := _merge(merged[-1], axis)):
            merged[-1] = both
        else:
            merged.append(axis)
    return tuple(merged) or (unit_axis(big_arrays),)


def unit_axis(big_arrays: int) -> Axis:
    return Axis(1, 1, 0, (0,) * big_arrays, 0)


def two_passes(axes: Axes, periods: Sequence[int]) -> tuple[Axes, Axes]:
    """A reduction as two: first to a dense array of `periods`, then from that to the result.

    Each of `periods` is a multiple of its axis's period, or no less than the axis's extent.
    The second pass has one big array. Neither is simplified.
    """
    first, second = [], []
    stride = 1
    for axis, period in zip(axes, periods):
        period = min(period, axis.extent)
        first.append(Axis(axis.extent, period, 0, axis.strides, stride))
        second.append(Axis(period, axis.period, axis.shift, (stride,), axis.small_stride))
        stride *= period
    return tuple(first), tuple(second)


def big_size(axes: Axes) -> int:
    return math.prod([axis.extent for axis in axes])


def small_size(axes: Axes) -> int:
    return math.prod([axis.period for axis in axes])


def most_terms(axes: Axes) -> int:
    """How many big elements one small element meets, at most."""
    return math.prod([axis.tiles for axis in axes])


def _without_unused_strides(axis: Axis) -> Axis:
    if axis.extent <= 1:
        axis = axis._replace(strides=(0,) * len(axis.strides))
    return Axis(*axis[:4], 0) if axis.period == 1 and axis.small_stride else axis


def _outwardness(axis: Axis) -> float:
    """A broadcast first array leaves the order to the next one."""
    return abs(next(filter(None, axis.strides), math.inf))


def _merge(inner: Axis, outer: Axis) -> Axis | None:
    if not outer.continues(inner):
        return None
    extent = outer.extent * inner.extent
    if outer.period == 1 and inner.extent % inner.period == 0:
        return inner._replace(extent=extent)
    inner_is_kept = inner.extent == inner.period and inner.shift == 0
    if inner_is_kept and outer.small_stride == inner.period * inner.small_stride:
        period, shift = outer.period * inner.period, outer.shift * inner.period
        return inner._replace(extent=extent, period=period, shift=shift)
    return None
