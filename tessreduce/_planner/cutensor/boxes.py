"""Covers an einsum with strided boxes, each of which is one cuTENSOR call."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from ..._dtypes import DType
from ..._layout import VECTOR_BYTES
from ..modes import Axes, Axis


class Dimension(NamedTuple):
    """A mode of one einsum. It is summed if its `out_stride` is 0."""

    extent: int
    stride: int
    out_stride: int


class Box(NamedTuple):
    """An evenly tiled, strided part of the input, and the outputs that it sums to."""

    start: int
    out_start: int
    dimensions: tuple[Dimension, ...]
    adds: bool = False
    """To what an earlier box wrote."""


def boxes_of(axes: Axes) -> Iterator[Box]:
    """One for each choice of a piece from every axis."""
    for pieces in product(*map(_pieces, axes)):
        yield Box(
            sum(piece.start for piece in pieces),
            sum(piece.out_start for piece in pieces),
            tuple(d for piece in pieces for d in piece.dimensions if d.extent > 1),
            any(piece.adds for piece in pieces),
        )


def box_count(axes: Axes) -> int:
    return math.prod(len(list(_pieces(axis))) for axis in axes)


def runnable(box: Box, dtype: DType, misalignments: tuple[int, int]) -> Iterator[Box]:
    """The box, in parts that cuTENSOR neither refuses nor faults on."""
    for part in _shortened(box):
        yield from _defused(part, dtype, misalignments)


def _pieces(axis: Axis) -> Iterator[Box]:
    """Whole tiles, then the ragged last one. A shifted axis takes fewer pieces if its period is
    cut instead: where the ragged tile ends, and where the shift wraps around."""

    def piece(start: int, stop: int, tiles: int, first_tile: int = 0) -> Box:
        kept = Dimension(stop - start, axis.stride, axis.small_stride)
        summed = Dimension(tiles, axis.period * axis.stride, 0)
        return Box(
            (first_tile * axis.period + start) * axis.stride,
            (start + axis.shift) % axis.period * axis.small_stride,
            (kept, summed),
            adds=first_tile > 0,
        )

    whole_tiles, ragged = divmod(axis.extent, axis.period)
    if axis.is_ragged and not axis.shift:
        yield piece(0, axis.period, whole_tiles)
        yield piece(0, ragged, 1, first_tile=whole_tiles)
        return
    cuts = {0, ragged, min(axis.period - axis.shift, axis.covered), axis.covered}
    for start, stop in pairwise(sorted(cuts)):
        yield piece(start, stop, whole_tiles + (start < ragged))


def _shortened(box: Box) -> Iterator[Box]:
    """The box, cut to extents below 2^31. cuTENSOR answers NOT_SUPPORTED to one past 2^32."""
    for index, long in enumerate(box.dimensions):
        if long.extent >= 2**31:
            for first in range(0, long.extent, 2**30):
                yield from _shortened(_part(box, index, first, min(2**30, long.extent - first)))
            return
    yield box


def _part(box: Box, index: int, first: int, count: int) -> Box:
    """`count` steps of one dimension, from the `first`."""
    cut = box.dimensions[index]
    kept = [cut._replace(extent=count)] if count > 1 else []
    return Box(
        box.start + first * cut.stride,
        box.out_start + first * cut.out_stride,
        (*box.dimensions[:index], *kept, *box.dimensions[index + 1 :]),
        adds=box.adds or (first > 0 and cut.out_stride == 0),
    )


def _defused(box: Box, dtype: DType, misalignments: tuple[int, int]) -> Iterator[Box]:
    """The box, cut so that cuTENSOR takes no vector from a misaligned address.

    Its reductions choose a vector width from extents and strides, whatever alignment is declared,
    and then fault. An odd extent keeps them to single elements.
    """
    starts = box.start, box.out_start
    strides = [d.stride for d in box.dimensions], [d.out_stride for d in box.dimensions]
    for misalignment, start, own in zip(misalignments, starts, strides):
        if 1 not in own:
            continue
        index = own.index(1)
        unit = box.dimensions[index]
        width = math.gcd(VECTOR_BYTES // dtype.size, unit.extent, *own[:index], *own[index + 1 :])
        if (misalignment // dtype.size + start) % width:
            for first, count in (0, unit.extent - 1), (unit.extent - 1, 1):
                yield from _defused(_part(box, index, first, count), dtype, misalignments)
            return
    yield box
