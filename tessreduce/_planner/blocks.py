"""Cuts a tiling into blocks of bounded size, each a plain slice of the big arrays."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from .._layout import Layout, Shape, memory_order
from .._tiling import Tiling
from .modes import axes_of, simplify

Index = tuple[slice, ...]


class Cut(NamedTuple):
    """An axis, in pieces that either hold whole tiles or lie within one tile."""

    extent: int
    period: int
    shift: int
    length: int
    """Of the longest piece."""

    @property
    def holds_tiles(self) -> bool:
        return self.length >= self.period

    @property
    def roll(self) -> int:
        """The part of the shift that slicing alone does not see to."""
        return self.shift if self.holds_tiles else 0

    def windows(self) -> Iterator[tuple[slice, list[slice]]]:
        """Each slice of the small axis, with the pieces of the big axis that meet it."""
        extent, period, shift, length = self
        if self.holds_tiles:
            yield slice(period), [slice(at, at + length) for at in range(0, extent, length)]
            return
        covered = min(extent, period)
        wrap = min(period - shift, covered)
        for low, high in (0, wrap), (wrap, covered):
            for start in range(low, high, length):
                count, first = min(length, high - start), (start + shift) % period
                pieces = [slice(at, at + count) for at in range(start, extent, period)]
                yield slice(first, first + count), pieces


class Blocking(NamedTuple):
    """The arrays' axes are put in `order`, then merged into one for each of `cuts`.

    Both go outermost first, and neither change takes a copy.
    """

    order: Shape
    cuts: tuple[Cut, ...]

    @property
    def extents(self) -> Shape:
        return tuple(cut.extent for cut in self.cuts)

    @property
    def periods(self) -> Shape:
        return tuple(cut.period for cut in self.cuts)

    @property
    def block_shape(self) -> Shape:
        return tuple(cut.length for cut in self.cuts)

    @property
    def window_shape(self) -> Shape:
        return tuple(min(cut.length, cut.period) for cut in self.cuts)

    def windows(self) -> Iterator[tuple[Index, list[Index]]]:
        """Each window of the small array, with the blocks of the big ones that meet it.

        Blocks that a ragged end cuts short come last, and start where the others do in the window.
        """
        for per_axis in product(*(cut.windows() for cut in self.cuts)):
            window, pieces = zip(*per_axis)
            yield window, [block[::-1] for block in product(*reversed(pieces))]


def cut_into_blocks(tiling: Tiling, small: Layout, big: Sequence[Layout], limit: int) -> Blocking:
    """Blocks of at most `limit` elements that follow the big arrays' memory. None may be empty."""
    extents = tiling.extents
    strides = [next(filter(None, each), 0) for each in zip(*(layout.strides for layout in big))]
    order = sorted(memory_order(extents, strides), key=lambda axis: extents[axis] > 1)
    # `simplify` sorts by the first big array, so a dense one in front holds it to `order`.
    guide = Layout.dense(extents, small.dtype, small.device, order)

    cuts: list[Cut] = []
    for axis in simplify(axes_of(tiling, small, [guide, *big])):
        inner_is_whole = all(cut.length == cut.extent for cut in cuts)
        room = limit // math.prod(cut.length for cut in cuts) if inner_is_whole else 1
        length = _piece_length(axis.extent, axis.period, room)
        cuts.append(Cut(axis.extent, axis.period, axis.shift, length))
    return Blocking(tuple(order), tuple(reversed(cuts)))


def _piece_length(extent: int, period: int, room: int) -> int:
    if extent <= room or room < period:
        return min(extent, room)
    # A power of two of tiles, so that equal terms add up across blocks without rounding.
    return period << ((room // period).bit_length() - 1)
