"""A fold as one or two einsums that suit cuTENSOR."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..._dtypes import DType
from ..._layout import SCRATCH_ALIGNMENT, VECTOR_BYTES, Layout, dense_strides, memory_order
from ..._problem import Fold
from ..modes import (
    Axes,
    big_size,
    fold_axes,
    most_terms,
    round_up,
    simplify,
    small_size,
    split_in_two,
)
from ..plan import Clear, Summary
from .boxes import Box, Dimension, boxes_of, runnable
from .real import as_real

_WIDE_MODE = 1024
_LEAST_BYTES_FOR_TWO_STEPS = 8_000_000
_LEAST_SHRINK = 24
"""On smaller inputs, or after a first step that shrinks them less, the second costs more than it
saves. It also keeps scratch under a twentieth of the input."""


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


@dataclass(frozen=True)
class ClearByCopy(Clear):
    """For an `out` with gaps, which a memset would fill too: copies one zero to each element."""

    boxes: tuple[Box, ...]


def plan_fold(problem: Fold) -> tuple[Einsum | Clear, ...]:
    problem = as_real(problem)
    axes, dtype = fold_axes(problem), problem.grad.dtype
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
    parts = tuple(part for box in boxes_of(axes) for part in runnable(box, dtype, misalignments))
    written = math.prod(axis.covered for axis in axes)
    return Einsum(parts, (big_size(axes) + written) * dtype.size)


def _clear(out: Layout) -> Clear:
    dense = dense_strides(out.shape, memory_order(out.shape, out.strides))
    modes = [(n, own, tight) for n, own, tight in zip(out.shape, out.strides, dense) if n > 1]
    if all(own == tight for _, own, tight in modes):
        return Clear(out.nbytes)
    box = Box(0, 0, tuple(Dimension(n, 0, own) for n, own, _ in modes))
    return ClearByCopy(out.nbytes, tuple(runnable(box, out.dtype, (0, out.misalignment))))
