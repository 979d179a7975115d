"""Cuts the big arrays into chunks: slices of bounded size, processed one at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from tessreduce._core.layout import Layout, Shape, memory_order, power_of_two

from ..axes import axes_of, simplify
from ..axis import Axis
from ..index_map import IndexMap
from ..regions import regions
from ..tuning import Tuning

Index = tuple[slice, ...]


class ChunkedAxis(NamedTuple):
    """An axis whose chunks, of at most `length`, either hold whole tiles or lie within one tile."""

    extent: int
    period: int
    shift: int
    length: int

    @property
    def holds_tiles(self) -> bool:
        return self.length >= self.period

    def slices(self) -> Iterator[tuple[slice, list[slice]]]:
        """Yield each slice of the small axis, with the chunks of the big axis that map to it."""
        extent, period, shift, length = self
        if self.holds_tiles:
            yield slice(period), [slice(at, at + length) for at in range(0, extent, length)]
            return
        for region in regions(Axis(min(extent, period), period, shift)):
            for done in range(0, region.length, length):
                count, first = min(length, region.length - done), region.src_start + done
                starts = range(region.start + done, extent, period)
                yield slice(first, first + count), [slice(at, at + count) for at in starts]


class Chunking(NamedTuple):
    """The arrays' axes are permuted by `order`, then merged into `axes`, outermost first.

    Neither step copies. The three shapes repeat the fields of `axes`, for speed.
    """

    order: Shape
    axes: tuple[ChunkedAxis, ...]
    extents: Shape
    periods: Shape
    chunk_shape: Shape

    @property
    def rolls(self) -> list[tuple[int, int]]:
        """The axes and shifts to roll by. Slicing applies the shift of a chunk within one tile."""
        return [(i, a.shift) for i, a in enumerate(self.axes) if a.shift and a.holds_tiles]

    def slices(self) -> Iterator[tuple[Index, list[Index]]]:
        """Yield each slice of the small array, with the chunks of the big ones that map to it.

        Chunks cut short by a ragged end come last, and map to the start of the slice.
        """
        for per_axis in product(*(axis.slices() for axis in self.axes)):
            small_slice, chunks = zip(*per_axis)
            yield small_slice, [chunk[::-1] for chunk in product(*reversed(chunks))]


def cut_into_chunks(
    index_map: IndexMap, small: Layout, big: Sequence[Layout], tuning: Tuning, limit: int = 0
) -> Chunking:
    """Return chunks of at most `limit` elements, in the memory order of non-empty big arrays."""
    on_cpu = small.device == "cpu"
    limit = limit or (tuning.blocked_cpu_chunk_size if on_cpu else tuning.blocked_gpu_chunk_size)
    extents = index_map.extents
    strides = [next(filter(None, each), 0) for each in zip(*(layout.strides for layout in big))]
    order = sorted(memory_order(extents, strides), key=lambda axis: extents[axis] > 1)
    # `simplify` sorts by the first big array, so a dense one in front holds it to `order`.
    guide = Layout.dense(extents, small.dtype, small.device, order)

    inner: list[ChunkedAxis] = []
    for extent, period, shift, *_ in simplify(axes_of(index_map, small, guide, *big)):
        is_whole = all(axis.length == axis.extent for axis in inner)
        room = limit // math.prod(axis.length for axis in inner) if is_whole else 1
        inner.append(ChunkedAxis(extent, period, shift, _chunk_length(extent, period, room)))
    extents, periods, _, lengths = zip(*reversed(inner))
    return Chunking(tuple(order), tuple(reversed(inner)), extents, periods, lengths)


def _chunk_length(extent: int, period: int, room: int) -> int:
    if extent <= room or room < period:
        return min(extent, room)
    # With a power of two of tiles, equal terms add up across chunks without rounding.
    return period * power_of_two(room // period)
