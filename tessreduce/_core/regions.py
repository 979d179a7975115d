"""Cuts an axis of the index map into regions, in which no tile is ragged and nothing wraps around.

Each region is a plain strided view, which is all that cuTENSOR and array libraries can take.
"""

from itertools import pairwise
from typing import NamedTuple


class Region(NamedTuple):
    """`tiles` runs of the big axis, a period apart, that all copy one run of the source."""

    start: int
    src_start: int
    length: int
    tiles: int
    revisits: bool = False
    """Whether an earlier region copies that run of the source too."""


def regions(extent: int, period: int, shift: int = 0) -> list[Region]:
    """The whole tiles, then the ragged last one.

    A shifted axis takes fewer regions if its period is cut instead: where the ragged tile ends,
    and where the shift wraps around.
    """
    tiles, ragged = divmod(extent, period)
    if tiles and ragged and not shift:
        return [Region(0, 0, period, tiles), Region(tiles * period, 0, ragged, 1, revisits=True)]
    covered = min(extent, period)
    cuts = sorted({0, ragged, min(period - shift, covered), covered})
    return [
        Region(start, (start + shift) % period, stop - start, tiles + (start < ragged))
        for start, stop in pairwise(cuts)
    ]
