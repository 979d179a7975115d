"""Cuts an axis of the index map into regions, in which no tile is ragged and nothing wraps around.

Each region is a plain strided view, which is all that cuTENSOR and array libraries can take.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from .axis import Axis


class Region(NamedTuple):
    """`tiles` runs of the big axis, a span apart, that all copy `length` source elements."""

    start: int
    src_start: int
    length: int
    tiles: int = 1
    revisits: bool = False
    """Whether an earlier region copies any of those elements too."""
    repeats: int = 1
    """How many times in a row each element is copied."""
    mirrored: bool = False

    @property
    def stop(self) -> int:
        """Where the first run ends on the big axis."""
        return self.start + self.length * self.repeats

    @property
    def src_stop(self) -> int:
        return self.src_start + self.length


def regions(axis: Axis) -> list[Region]:
    """Return regions that cover every copied index of a canonical, non-empty axis."""
    if axis.is_regular:
        return _regular_regions(axis.extent, axis.period, axis.shift)
    tiles = axis.extent // axis.span
    found = [each._replace(tiles=tiles) for each in regions_in_order(axis, 0, axis.span)]
    found += regions_in_order(axis, tiles * axis.span, axis.extent)
    found.sort(key=lambda region: -region.length)  # The longest is stored, and not added.
    return [
        each._replace(revisits=any(_overlap(each, earlier) for earlier in found[:index]))
        for index, each in enumerate(found)
    ]


def regions_in_order(axis: Axis, start: int, stop: int) -> Iterator[Region]:
    """Yield regions of one tile each, from `start` to `stop`. A span needs at most five."""
    if axis.mode == "constant":
        start, stop = max(start, -axis.shift), min(stop, axis.period * axis.stretch - axis.shift)
    while start < stop:
        yield (region := _longest_region(axis, start, stop - start))
        start = region.stop


def gaps(ranges: Iterable[tuple[int, int]], extent: int) -> list[tuple[int, int]]:
    """Return the parts of an axis that these disjoint ranges do not cover."""
    ends = [0, *[end for each in sorted(ranges) for end in each], extent]
    return [(start, stop) for start, stop in zip(ends[::2], ends[1::2]) if start < stop]


def _regular_regions(extent: int, period: int, shift: int) -> list[Region]:
    """Return a region of the whole tiles, then one of the ragged last tile.

    A shifted axis takes fewer regions if its period is cut instead: where the ragged tile ends,
    and where the shift wraps around.
    """
    tiles, ragged = divmod(extent, period)
    if tiles and not shift:
        rest = [Region(tiles * period, 0, ragged, revisits=True)] if ragged else []
        return [Region(0, 0, period, tiles), *rest]
    covered = min(extent, period)
    cuts = sorted({0, ragged, min(period - shift, covered), covered})
    return [
        Region(start, (start + shift) % period, stop - start, tiles + (start < ragged))
        for start, stop in pairwise(cuts)
    ]


def _longest_region(axis: Axis, start: int, room: int) -> Region:
    period, stretch, is_edge = axis.period, axis.stretch, axis.mode == "edge"
    block, within = divmod(start + axis.shift, stretch)
    if is_edge and block <= 0:
        return Region(start, 0, 1, repeats=min(stretch - axis.shift - start, room))
    if is_edge and block >= period - 1:
        return Region(start, period - 1, 1, repeats=room)
    block = block % axis.cycle if axis.is_periodic else block
    mirrored = block >= period
    length = min((axis.cycle if mirrored else period - is_edge) - block, room // stretch)
    if within or not length:
        length, stretch = 1, min(stretch - within, room)
    first = axis.mirror - (block + length - 1) if mirrored else block
    return Region(start, first, length, repeats=stretch, mirrored=mirrored and length > 1)


def _overlap(a: Region, b: Region) -> bool:
    return a.src_start < b.src_stop and b.src_start < a.src_stop
