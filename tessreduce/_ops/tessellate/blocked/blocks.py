"""Cuts an index map into blocks of bounded size, each a plain slice of the big arrays."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from tessreduce._core.layout import Layout, Shape, memory_order, power_of_two

from ..axes import axes_of, simplify
from ..axis import Axis
from ..index_map import IndexMap
from ..regions import regions

CACHED_BLOCK = 2**18
"""Elements in a block that is passed over more than once, and so should stay in a CPU's cache. With
a quarter as many, the calls for each block make short rows 1.4 times as slow."""

DEVICE_BLOCK = 2**24
"""Elements in a block on an accelerator: enough to hide a launch, and too few to fill the 25 axes
that PyTorch's CUDA kernels can index."""

Index = tuple[slice, ...]


class BlockedAxis(NamedTuple):
    """An axis, in blocks that either hold whole tiles or lie within one tile."""

    extent: int
    period: int
    shift: int
    length: int
    """Of the longest block."""

    @property
    def holds_tiles(self) -> bool:
        return self.length >= self.period

    @property
    def roll(self) -> int:
        """The part of the shift that slicing alone does not see to."""
        return self.shift if self.holds_tiles else 0

    def windows(self) -> Iterator[tuple[slice, list[slice]]]:
        """Each slice of the small axis, with the blocks of the big axis that meet it."""
        extent, period, shift, length = self
        if self.holds_tiles:
            yield slice(period), [slice(at, at + length) for at in range(0, extent, length)]
            return
        for region in regions(Axis(min(extent, period), period, shift)):
            for done in range(0, region.length, length):
                count, first = min(length, region.length - done), region.src_start + done
                starts = range(region.start + done, extent, period)
                yield slice(first, first + count), [slice(at, at + count) for at in starts]


class Blocking(NamedTuple):
    """The arrays' axes are put in `order`, then merged into `axes`.

    Both go outermost first, and neither change takes a copy.
    """

    order: Shape
    axes: tuple[BlockedAxis, ...]

    @property
    def extents(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @property
    def periods(self) -> Shape:
        return tuple(axis.period for axis in self.axes)

    @property
    def block_shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)

    @property
    def window_shape(self) -> Shape:
        return tuple(min(axis.length, axis.period) for axis in self.axes)

    @property
    def rolls(self) -> list[tuple[int, int]]:
        """Each axis along which a window must be rolled, and how far."""
        return [(index, axis.roll) for index, axis in enumerate(self.axes) if axis.roll]

    def windows(self) -> Iterator[tuple[Index, list[Index]]]:
        """Each window of the small array, with the blocks of the big ones that meet it.

        Blocks that a ragged end cuts short come last, and start where the others do in the window.
        """
        for per_axis in product(*(axis.windows() for axis in self.axes)):
            window, blocks = zip(*per_axis)
            yield window, [block[::-1] for block in product(*reversed(blocks))]


def cut_into_blocks(
    index_map: IndexMap, small: Layout, big: Sequence[Layout], limit: int | None = None
) -> Blocking:
    """Blocks of at most `limit` elements that follow the big arrays' memory. None may be empty."""
    limit = limit or (CACHED_BLOCK if small.device == "cpu" else DEVICE_BLOCK)
    extents = index_map.extents
    strides = [next(filter(None, each), 0) for each in zip(*(layout.strides for layout in big))]
    order = sorted(memory_order(extents, strides), key=lambda axis: extents[axis] > 1)
    # `simplify` sorts by the first big array, so a dense one in front holds it to `order`.
    guide = Layout.dense(extents, small.dtype, small.device, order)

    inner: list[BlockedAxis] = []
    for extent, period, shift, *_ in simplify(axes_of(index_map, small, guide, *big)):
        is_whole = all(axis.length == axis.extent for axis in inner)
        room = limit // math.prod(axis.length for axis in inner) if is_whole else 1
        inner.append(BlockedAxis(extent, period, shift, _block_length(extent, period, room)))
    return Blocking(tuple(order), tuple(reversed(inner)))


def _block_length(extent: int, period: int, room: int) -> int:
    if extent <= room or room < period:
        return min(extent, room)
    # A power of two of tiles, so that equal terms add up across blocks without rounding.
    return period * power_of_two(room // period)
