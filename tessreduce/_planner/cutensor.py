"""Plans for cuTENSOR: what it declines, where it is slow, and the einsums that suit it."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from .._dtypes import DTYPES, DType
from .._layout import SCRATCH_ALIGNMENT, VECTOR_BYTES, Layout, dense_strides, memory_order
from .._problem import Fold
from .._tiling import Tiling
from .gpu import Gpu
from .modes import (
    Axes,
    Axis,
    axes_of,
    big_size,
    most_terms,
    round_up,
    simplify,
    small_size,
    split_in_two,
)
from .plan import Summary

MOST_BOXES = 8

_HEAD_START_ON_COLUMNS, _HEAD_START_ON_FULL_SUMS = 5.0, 10.0
"""Microseconds that the kernel gains whatever the size, on an H200."""

_WIDE_MODE = 1024
_LEAST_BYTES_FOR_TWO_STEPS = 8_000_000
_LEAST_SHRINK = 24
"""On smaller inputs, or after a first step that shrinks them less, the second costs more than it
saves. It also keeps scratch under a twentieth of the input."""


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


class Einsum(NamedTuple):
    """A step: one cuTENSOR call for each box."""

    boxes: tuple[Box, ...]
    bytes_moved: int
    scratch_bytes: int = 0
    """What it writes for the next step. The last step writes `out` instead."""

    def summary(self) -> Summary:
        largest = max(self.boxes, key=lambda box: math.prod(d.extent for d in box.dimensions))
        modes = [
            f"{d.extent:,}" if d.out_stride else f"({d.extent:,})" for d in largest.dimensions[::-1]
        ]
        count = f"{len(self.boxes)} boxes, the largest " if len(self.boxes) > 1 else ""
        detail = f"{count}{' x '.join(modes) or '1'}, summing the bracketed modes"
        return Summary("cutensorReduce", detail, self.bytes_moved)


class Clear(NamedTuple):
    """A step that zeroes `out` first, for the outputs that a crop leaves without terms."""

    nbytes: int
    boxes: tuple[Box, ...]
    """They copy one zero to every element of an `out` with gaps. A dense one takes a memset."""

    def summary(self) -> Summary:
        return Summary("clear", "zeros for what is cropped away", self.nbytes)


def why_declined(problem: Fold) -> str | None:
    """What cuTENSOR rejects or would get wrong."""
    grad, out = problem.grad, problem.out
    if grad.dtype.kind == "integer":
        return "cuTENSOR has no integer reductions"
    if grad.dtype.is_half:
        return f"cuTENSOR loses range and precision in long {grad.dtype} sums"
    if out.dtype != grad.dtype:
        return f"cuTENSOR can't sum {grad.dtype} into {out.dtype}"
    if problem.weight:
        return "a cuTENSOR reduction takes no weight"
    if grad.size == 0:
        return "cuTENSOR rejects empty extents"
    axes = _axes(problem)
    if any(axis.stride < 0 or axis.small_stride < 0 for axis in axes):
        return "cuTENSOR rejects negative strides"
    if (boxes := _box_count(axes)) > MOST_BOXES:
        return f"ragged edges and offsets cut this shape into {boxes} boxes, more than {MOST_BOXES}"
    return None


def why_slower(problem: Fold, gpu: Gpu) -> str | None:
    """Where cuTENSOR is more than 10% behind the kernel, by the figures of `bench/`.

    It streams two kinds of shape as fast as the kernel does, once it has started: wide columns and
    a sum of everything, in aligned vectors. On others it can take several times as long.
    """
    problem = _as_real(problem)
    line, *outer = _axes(problem)
    vector = VECTOR_BYTES // problem.grad.dtype.size
    regular = (
        line.stride == 1
        and line.extent % math.lcm(line.period, vector) == 0
        and line.shift == problem.grad.misalignment == 0
        and [(a.period, a.shift, a.stride) for a in outer]
        == [(a.extent, 0, line.extent) for a in outer]
    )
    if regular and line.period >= 1024 and line.period % vector == 0 and line.tiles >= 64:
        head_start = _HEAD_START_ON_COLUMNS
    elif regular and line.period == 1 and not outer:
        head_start = _HEAD_START_ON_FULL_SUMS
    else:
        return "more than 10% slower than the kernel on all but wide columns and full sums"
    least_bytes = 10 * head_start * gpu.bandwidth
    if problem.grad.nbytes < least_bytes:
        return (
            f"more than 10% slower than the kernel on this shape below {least_bytes / 1e6:.0f} MB"
        )
    return None


def plan_fold(problem: Fold) -> tuple[Einsum | Clear, ...]:
    problem = _as_real(problem)
    axes, dtype = _axes(problem), problem.grad.dtype
    steps: list[Einsum | Clear] = []
    if any(axis.extent < axis.period for axis in axes) and not problem.accumulate:
        steps.append(_clear(problem.out))
    misalignment = problem.grad.misalignment
    if periods := _halfway_periods(axes, dtype):
        first, axes = map(simplify, split_in_two(axes, periods))
        scratch_bytes = round_up(small_size(first) * dtype.size, SCRATCH_ALIGNMENT)
        steps.append(_einsum(first, dtype, (misalignment, 0))._replace(scratch_bytes=scratch_bytes))
        misalignment = 0
    return (*steps, _einsum(axes, dtype, (misalignment, problem.out.misalignment)))


def real_dtype(dtype: DType) -> DType:
    """What the boxes of a plan count in."""
    return DTYPES[f"float{4 * dtype.size}"] if dtype.kind == "complex" else dtype


def _as_real(problem: Fold) -> Fold:
    """Complex numbers as pairs. cuTENSOR multiplies each sum by 1+0j, which turns inf into NaN."""
    if problem.grad.dtype.kind != "complex":
        return problem

    def pairs(layout: Layout) -> Layout:
        strides = (*(2 * stride for stride in layout.strides), 1)
        dtype = real_dtype(layout.dtype)
        return layout._replace(shape=(*layout.shape, 2), strides=strides, dtype=dtype)

    tiling = Tiling(*((*entries, last) for entries, last in zip(problem.tiling, (2, 2, 0, 2))))
    return problem._replace(tiling=tiling, grad=pairs(problem.grad), out=pairs(problem.out))


def _axes(problem: Fold) -> Axes:
    return simplify(axes_of(problem.tiling, problem.out, [problem.grad]))


def _halfway_periods(axes: Axes, dtype: DType) -> list[int] | None:
    """Where to stop a first einsum that keeps a wide contiguous mode, if two beat one.

    A short summed mode under a kept one costs a single einsum up to 4.5 times the floor, and
    keeping it for a second, far smaller einsum brings that to 1.15.
    """
    line = axes[0]
    period_bytes = line.period * dtype.size
    if big_size(axes) * dtype.size < _LEAST_BYTES_FOR_TWO_STEPS:
        return None
    if VECTOR_BYTES % period_bytes == 0 and line.extent >= _WIDE_MODE:  # long rows are fast already
        return None
    periods = [axis.period for axis in axes]
    if len(axes) == 1 and line.period < 16 and period_bytes % VECTOR_BYTES:
        periods[0] *= _WIDE_MODE
    for index, axis in enumerate(axes[:-1]):
        if big_size(axes[:index]) * axis.covered >= _WIDE_MODE:
            break
        periods[index] = axis.extent
    first, second = split_in_two(axes, periods)
    pays = most_terms(second) > 1 and small_size(first) * _LEAST_SHRINK <= big_size(axes)
    return periods if pays else None


def _einsum(axes: Axes, dtype: DType, misalignments: tuple[int, int]) -> Einsum:
    boxes = (
        Box(
            sum(piece.start for piece in pieces),
            sum(piece.out_start for piece in pieces),
            tuple(d for piece in pieces for d in piece.dimensions if d.extent > 1),
            any(piece.adds for piece in pieces),
        )
        for pieces in product(*map(_pieces, axes))
    )
    written = math.prod(axis.covered for axis in axes)
    parts = tuple(part for box in boxes for part in _runnable(box, dtype, misalignments))
    return Einsum(parts, (big_size(axes) + written) * dtype.size)


def _runnable(box: Box, dtype: DType, misalignments: tuple[int, int]) -> Iterator[Box]:
    """The box, in parts that cuTENSOR neither refuses nor faults on."""
    for part in _shortened(box):
        yield from _defused(part, dtype, misalignments)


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


def _box_count(axes: Axes) -> int:
    return math.prod(len(list(_pieces(axis))) for axis in axes)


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


def _clear(out: Layout) -> Clear:
    dense = dense_strides(out.shape, memory_order(out.shape, out.strides))
    modes = [(n, own, tight) for n, own, tight in zip(out.shape, out.strides, dense) if n > 1]
    if all(own == tight for _, own, tight in modes):
        return Clear(out.nbytes, ())
    box = Box(0, 0, tuple(Dimension(n, 0, own) for n, own, _ in modes))
    return Clear(out.nbytes, tuple(_runnable(box, out.dtype, (0, out.misalignment))))
