"""Brings a problem to its simplest form: few axes, sorted by stride, split into modes."""

import math
from collections.abc import Iterable, Sequence
from string import ascii_letters
from typing import NamedTuple, Self

from .._layout import Layout, Shape
from .._problem import Fold
from .._tiling import Tiling, pad_rank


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
        return ceil_div(self.extent, self.period)

    @property
    def covered(self) -> int:
        """How many positions of the period are not cropped away."""
        return min(self.extent, self.period)

    @property
    def is_ragged(self) -> bool:
        return self.extent > self.period and self.extent % self.period != 0

    def continues(self, inner: Self) -> bool:
        """Whether this axis starts where `inner` ends, in every big array."""
        return all(own == other * inner.extent for own, other in zip(self.strides, inner.strides))


Axes = tuple[Axis, ...]
"""Innermost first."""


class Mode(NamedTuple):
    """An index of the einsum: the tiles of an axis, which are summed, or its period."""

    letter: str
    extent: int
    stride: int
    role: str


def axes_of(tiling: Tiling, small: Layout, big: Sequence[Layout]) -> Axes:
    """One axis for each of the tiling's, before any simplification."""
    small_strides = pad_rank(small.strides, len(tiling.extents), fill=0)
    strides = zip(*(layout.strides for layout in big))
    axes = map(Axis, tiling.extents, tiling.periods, tiling.shifts, strides, small_strides)
    return tuple(axes)[::-1]


def fold_axes(problem: Fold) -> Axes:
    """Simplified as far as `grad` and `out` allow."""
    return simplify(axes_of(problem.tiling, problem.out, [problem.grad]))


def simplify(axes: Sequence[Axis], big_arrays: int = 1) -> Axes:
    """Drops axes of one element, sorts the rest by stride and merges neighbours. Keeps one."""
    merged: list[Axis] = []
    for axis in sorted(filter(_matters, map(_forget_unused_strides, axes)), key=_outwardness):
        if merged and (both := _merge(merged[-1], axis)):
            merged[-1] = both
        else:
            merged.append(axis)
    return tuple(merged) or (unit_axis(big_arrays),)


def unit_axis(big_arrays: int) -> Axis:
    return Axis(1, 1, 0, (0,) * big_arrays, 0)


def modes_of(axes: Axes) -> tuple[Mode, ...]:
    """Outermost first."""
    parts = []
    for axis in reversed(axes):
        if axis.tiles != 1:
            role = "summed, last tile ragged" if axis.is_ragged else "summed"
            parts.append((axis.tiles, axis.stride * axis.period, role))
        if axis.period != 1:
            role = f"kept, cropped to {axis.extent}" if axis.extent < axis.period else "kept"
            parts.append((axis.period, axis.stride, role))
    letters = ascii_letters + "αβγδεζηθικλμ"  # two modes for each of 32 axes
    return tuple(Mode(letter, *part) for letter, part in zip(letters, parts))


def einsum_of(modes: Iterable[Mode]) -> str:
    letters = [(mode.letter, mode.role.startswith("kept")) for mode in modes]
    return "".join(each for each, _ in letters) + "->" + "".join(a for a, kept in letters if kept)


def split_in_two(axes: Axes, periods: Sequence[int]) -> tuple[Axes, Axes]:
    """A fold as two: first to a dense array of `periods`, then from that to the result.

    Each of `periods` is a multiple of its axis's period, or no less than the axis's extent.
    The second fold has one big array. Neither is simplified.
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
    return math.prod(axis.extent for axis in axes)


def small_size(axes: Axes) -> int:
    return math.prod(axis.period for axis in axes)


def most_terms(axes: Axes) -> int:
    """How many big elements one small element meets, at most."""
    return math.prod(axis.tiles for axis in axes)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def _matters(axis: Axis) -> bool:
    return not axis.extent == axis.period == 1


def _forget_unused_strides(axis: Axis) -> Axis:
    if axis.extent <= 1:
        axis = axis._replace(strides=(0,) * len(axis.strides))
    return axis._replace(small_stride=0) if axis.period == 1 else axis


def _outwardness(axis: Axis) -> float:
    """A broadcast first array leaves the order to the next one."""
    return next((abs(stride) for stride in axis.strides if stride), math.inf)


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
