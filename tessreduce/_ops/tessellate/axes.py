"""Simplifies an index map, with its arrays' strides, to a few axes sorted by stride."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tessreduce._core.layout import Layout, pad_rank

from .axis import Axis
from .index_map import IndexMap

Axes = tuple[Axis, ...]
"""The innermost axis comes first."""


def axes_of(index_map: IndexMap, small: Layout, *big: Layout) -> Axes:
    """Return the map's axes with their strides. One stretched in whole blocks becomes two."""
    extents, periods, shifts, _, modes, stretches = index_map
    strides = zip(*[layout.strides for layout in big])
    fields = extents, periods, shifts, strides, pad_rank(small.strides, len(extents), fill=0)
    if index_map.is_regular:
        return tuple(map(Axis, *fields))[::-1]
    return tuple(split_whole_blocks([*map(Axis, *fields, modes, stretches)][::-1]))


def split_whole_blocks(axes: Iterable[Axis]) -> Iterator[Axis]:
    """Split each axis of whole blocks in two: one within a block, which is summed, one across."""
    for axis in axes:
        extent, period, shift, strides, small_stride, mode, stretch = axis
        if stretch == 1 or extent % stretch or shift % stretch:
            yield axis
        else:
            yield Axis(stretch, 1, 0, strides)
            across = tuple(stride * stretch for stride in strides)
            yield Axis(extent // stretch, period, shift // stretch, across, small_stride, mode)


def split_whole_tiles(axes: Iterable[Axis]) -> Iterator[Axis]:
    """Split each axis of whole tiles in two: one within a tile, and one across, which is summed."""
    for axis in axes:
        extent, period = axis.extent, axis.period
        if axis.is_regular and 1 < period < extent and extent % period == 0:
            yield axis._replace(extent=period)
            yield Axis(extent // period, 1, 0, tuple([stride * period for stride in axis.strides]))
        else:
            yield axis


def simplify(axes: Iterable[Axis], big_arrays: int = 1) -> Axes:
    """Drop axes of one element, sort the rest by stride and merge neighbours. One always stays."""
    kept = [
        _without_unused_strides(axis)
        for axis in axes
        if not (axis.extent == axis.period == 1 and axis.is_regular)
    ]
    merged: list[Axis] = []
    for axis in sorted(kept, key=_sorting_stride):
        if merged and (both := _merge(merged[-1], axis)):
            merged[-1] = both
        else:
            merged.append(axis)
    return tuple(merged) or (unit_axis(big_arrays),)


@cache
def unit_axis(big_arrays: int) -> Axis:
    return Axis(1, 1, 0, (0,) * big_arrays, 0)


def two_passes(axes: Axes, periods: Sequence[int]) -> tuple[Axes, Axes]:
    """Split a reduction in two: first to a dense array of `periods`, then to the result.

    Each of `periods` is a multiple of its axis's span, or no less than the axis's extent.
    The second pass has one big array. Neither is simplified.
    """
    first, second = [], []
    stride = 1
    for axis, period in zip(axes, periods):
        period = min(period, axis.extent)
        first.append(Axis(axis.extent, period, 0, axis.strides, stride))
        second.append(axis._replace(extent=period, strides=(stride,)))
        stride *= period
    return tuple(first), tuple(second)


def big_size(axes: Axes) -> int:
    return math.prod([axis.extent for axis in axes])


def small_size(axes: Axes) -> int:
    return math.prod([axis.period for axis in axes])


def most_terms(axes: Axes) -> int:
    return math.prod([axis.terms for axis in axes])


def are_regular(axes: Axes) -> bool:
    return all(axis.is_regular for axis in axes)


def innermost_first(axes: Axes, array: int) -> list[int]:
    """Return the indices of the axes, from a big array's innermost."""
    return sorted(range(len(axes)), key=lambda index: axes[index].strides[array])


def out_inner_axis(axes: Axes) -> int:
    kept = [index for index, axis in enumerate(axes) if axis.period > 1] or [0]
    return min(kept, key=lambda index: abs(axes[index].small_stride))


def is_scattered(axes: Axes) -> bool:
    """Return whether the small array has another memory order than the axes."""
    return any(axis.period > 1 for axis in axes[: out_inner_axis(axes)])


def _without_unused_strides(axis: Axis) -> Axis:
    if axis.extent <= 1:
        axis = axis._replace(strides=(0,) * len(axis.strides))
    return axis._replace(small_stride=0) if axis.period == 1 and axis.small_stride else axis


def _sorting_stride(axis: Axis) -> float:
    """Where the first array is broadcast, the next array's stride decides the order."""
    return abs(axis.strides[0] or next(filter(None, axis.strides), math.inf))


def _merge(inner: Axis, outer: Axis) -> Axis | None:
    if not (outer.continues(inner) and inner.is_regular and outer.is_regular):
        return None
    extent = outer.extent * inner.extent
    if outer.period == 1 and inner.extent % inner.period == 0:
        return inner._replace(extent=extent)
    inner_is_kept = inner.extent == inner.period and inner.shift == 0
    if inner_is_kept and outer.small_stride == inner.period * inner.small_stride:
        period, shift = outer.period * inner.period, outer.shift * inner.period
        return inner._replace(extent=extent, period=period, shift=shift)
    return None
