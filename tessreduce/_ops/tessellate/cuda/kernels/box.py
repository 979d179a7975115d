"""Lays a box of the big arrays out in shared memory. See `box.cuh`."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from tessreduce._core.layout import VECTOR_BYTES, ceil_div
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Operand

from ...axes import Axes, innermost_first
from . import indices

MAX_RANK = 8  # The staged kernel counts its terms in one byte for each axis.
_LEAST_PADDED_BYTES = 64  # A box of shorter runs would be a third padding.


def can_stage(operand: Operand, strides: Sequence[int]) -> bool:
    """Return whether an array with these strides consists of runs that fit whole vectors."""
    return min(strides, default=0) == 1 and operand.misalignment % operand.dtype.size == 0


class _Place(NamedTuple):
    pitches: list[int]
    across: int  # This mask has the axes that lead from run to run.
    runs: int
    per_run: int  # A run touches at most this many vectors.
    ends: int  # This many threads store the runs' partial vectors.
    nbytes: int


class Boxes:
    """Cuts the axes into boxes of these `lengths`. The first big arrays are the `staged` ones.

    A warp reads along the `spread` axes, so neighbours on those must lie in different banks.
    """

    def __init__(
        self,
        axes: Axes,
        lengths: Sequence[int],
        staged: Sequence[Operand],
        spread: Collection[int] = (),
    ) -> None:
        self.axes, self._staged = indices.pad_to_compiled_rank(axes), staged
        self.lengths = [*lengths, *[1] * (len(self.axes) - len(axes))]
        self.counts = [ceil_div(a.extent, length) for a, length in zip(self.axes, self.lengths)]
        self.places = [self._place(*each, spread) for each in enumerate(staged)]
        self.shared_bytes = sum([place.nbytes for place in self.places])

    def struct(self, items: Sequence[int]) -> Struct:
        """`items` counts a box's work items along each axis."""
        unstaged = [0] * (len(self.axes[0].strides) - len(self.places))
        axes = [
            Struct(
                boxes=self.counts[index],
                length=self.lengths[index],
                items=items[index],
                extent=axis.extent,
                strides=axis.strides,
                pitches=[place.pitches[index] for place in self.places] + unstaged,
            )
            for index, axis in enumerate(self.axes)
        ]
        offsets = accumulate([place.nbytes for place in self.places], initial=0)
        places = [
            Struct(
                start=operand.start,
                end=operand.start + indices.end_of(self.axes, array),
                bytes_before=offset,
                vectors=place.runs * place.per_run,
                per_run=place.per_run,
                ends=place.ends,
            )
            for array, (operand, place, offset) in enumerate(
                zip(self._staged, self.places, offsets)
            )
        ]
        return Struct(axes=axes, places=places, items=math.prod(items))

    def _place(self, array: int, operand: Operand, spread: Collection[int]) -> _Place:
        size, strides = operand.dtype.size, [axis.strides[array] for axis in self.axes]
        order = [index for index in innermost_first(self.axes, array) if self.lengths[index] > 1]
        vector, pitches = VECTOR_BYTES // size, [0] * len(strides)

        # A run goes on while the box is contiguous, unless a warp would meet too few banks.
        run = last_run = 1
        while order and strides[index := order[0]] == run:
            is_even = run % (2 * vector) == 0 and run * size >= _LEAST_PADDED_BYTES
            if is_even and index in spread:
                break
            extent, length = self.axes[index].extent, self.lengths[index]
            pitches[order.pop(0)] = run
            run, last_run = run * min(length, extent), run * ((extent - 1) % length + 1)

        # The other axes lead from run to run. No two runs share a vector, and a pitch is never
        # an even number of vectors.
        span, across = run, order
        for index in across:
            pitch = (least := span + vector - 1) + (strides[index] - least) % vector
            pitches[index] = pitch + vector * (pitch % (2 * vector) == 0)
            span += (self.lengths[index] - 1) * pitches[index]

        between_boxes = zip(strides, self.lengths, self.counts)
        steps = [stride * length for stride, length, count in between_boxes if count > 1]
        is_aligned = operand.is_aligned(vector, *steps, *[strides[index] for index in across])
        head, runs = 0 if is_aligned else vector - 1, math.prod([self.lengths[i] for i in across])
        return _Place(
            pitches=[pitch * size for pitch in pitches],
            across=indices.mask([index in across for index in range(len(strides))]),
            runs=runs,
            per_run=ceil_div(head + run, vector),
            ends=2 * vector * runs * bool(head or run % vector or last_run % vector),
            nbytes=ceil_div(head + span, vector) * VECTOR_BYTES,
        )
