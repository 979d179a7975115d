"""How threads walk a task's terms: the part of a launch that all families of fold share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._layout import reach
from ..modes import Axes, Axis, ceil_div, most_terms, small_size, unit_axis
from .launch import Access, Divisor, Launch, Variant, compiled_rank, index_bits, span
from .spread import tiling_struct
from .task import Task

MOST_TERMS_PER_THREAD = 1024
"""Keeps the error of a float32 running sum near 3e-7."""

_LOAD_REGISTERS = 24
"""For loads in flight. With four 16-byte loads a thread, half-full SMs saturate the memory."""


class Slots(NamedTuple):
    """How an axis's period is shared out: `count` slots, `spacing` positions apart."""

    count: int
    spacing: int = 1


class Walk(NamedTuple):
    """A task's axes as a family presents them, and the vectors that it loads along the line."""

    task: Task
    axes: Axes
    width: int
    whole: bool
    """No vector is cut short."""
    access: tuple[Access, ...]
    """For each big array."""

    @classmethod
    def over(cls, task: Task, axes: Axes, width: int, window: int = 0) -> "Walk":
        """`window` is a further multiple of positions at which vectors start."""
        line = axes[0]
        whole = line.extent % width == line.period % width == window % width == 0
        access = []
        for index, operand in enumerate(task.big):
            stride, *outer = (axis.strides[index] for axis in axes)
            if width == 1 or (stride == 1 and whole and operand.is_aligned(width, *outer)):
                access.append(Access.ALIGNED)
            elif stride == 1:
                access.append(operand.unaligned_access(width))
            else:
                access.append(Access.STRIDED if stride else Access.SAME)
        return cls(task, axes, width, whole, tuple(access))

    @property
    def terms(self) -> int:
        return most_terms(self.axes)

    @property
    def rank(self) -> int:
        return compiled_rank(len(self.axes))

    @property
    def loads_in_flight(self) -> int:
        """How many terms a thread has registers to load at once: a power of two."""
        registers = 0
        for operand, access in zip(self.task.big[:2], self.access):
            element, vector = (ceil_div(n * operand.dtype.size, 4) for n in (1, self.width))
            registers += {
                Access.ALIGNED: vector,
                Access.SHIFTED: vector + 2,
                Access.STRIDED: element * self.width,
                Access.SAME: element,
            }[access]
        fit = max(_LOAD_REGISTERS // registers, 1) if self.rank <= 8 else 1
        return 1 << (fit.bit_length() - 1)

    def describe(self) -> str:
        size = self.width * self.task.big[0].dtype.size
        return f"{size}-byte loads" + ("" if self.width == 1 else f" ({self.access[0].value})")

    def launch(
        self,
        family: str,
        *,
        slots: Sequence[Slots],
        line_out: Axis,
        grid: tuple[int, int],
        threads: int,
        fields: tuple[Any, ...],
        settings: dict[str, Any],
        detail: str,
        shared_bytes: int = 0,
    ) -> Launch:
        """`fields` follow the `Fold` in the family's `Geometry`. `line_out` is the axis of the
        result that the line's positions count along."""
        task = self.task
        written = grid[1] * small_size(task.axes)
        bits = index_bits(
            *(span(self.axes, index) for index in range(len(task.big))),
            *(max(axis.extent, axis.period) for axis in self.axes),
            sum(abs(axis.small_stride) * axis.period for axis in task.axes),
            sum(abs(axis.small_stride) * axis.period for axis in task.echo_axes),
            grid[0] * threads,
            self.terms,
            written,
        )
        variant = Variant(family, bits, tuple((self._settings() | settings).items()))
        geometry = (self._fold_struct(slots, line_out), *fields)
        moved = task.bytes_read + task.bytes_written * (grid[1] + task.accumulate)
        if grid[1] > 1:
            detail += f", in {grid[1]:,} parts"
        detail = f"{self.describe()}, {detail}"
        return Launch(variant, grid, threads, shared_bytes, geometry, detail, moved)

    def _settings(self) -> dict[str, Any]:
        task = self.task
        grad, weight, _ = (*task.big, task.big[0], task.big[0])[:3]
        access = (*self.access, Access.ALIGNED, Access.ALIGNED)
        return {
            "Grad": grad.dtype,
            "Weight": weight.dtype,
            "Factor": task.factor or grad.dtype,
            "Sum": task.sum,
            "Out": task.out.dtype,
            "BIG_ARRAYS": len(task.big),
            "RANK": self.rank,
            "TILING_RANK": compiled_rank(len(task.echo_axes)) if task.factor else 1,
            "WIDTH": self.width,
            "WHOLE_VECTORS": self.whole,
            "GRAD_ACCESS": access[0],
            "WEIGHT_ACCESS": access[1],
            "ECHO_ACCESS": Access.ALIGNED if access[2] is Access.ALIGNED else Access.STRIDED,
            "ROTATES": any(axis.shift for axis in task.axes),
            "ACCUMULATES": task.accumulate,
        }

    def _fold_struct(self, slots: Sequence[Slots], line_out: Axis) -> tuple[Any, ...]:
        task = self.task
        extents = [axis.extent for axis in self.axes]
        ends = (
            operand.start + reach(extents, (axis.strides[index] for axis in self.axes))[1] + 1
            for index, operand in enumerate(task.big)
        )
        axes = list(map(axis_struct, self.axes, slots, (line_out, *self.axes[1:])))
        padding = unit_axis(len(task.big))
        axes += [axis_struct(padding, Slots(1), padding)] * (self.rank - len(axes))
        echo_rank = compiled_rank(len(task.echo_axes)) if task.factor else 1
        return (
            math.prod(each.count for each in slots),
            self.terms,
            task.out.start,
            small_size(task.axes),
            tuple(operand.start for operand in task.big),
            tuple(ends),
            tuple(axes),
            tiling_struct((*task.echo_axes, *[padding] * (echo_rank - len(task.echo_axes)))),
        )


def outer_slots(axes: Axes) -> list[Slots]:
    """A slot for each position of every axis but the line."""
    return [Slots(axis.period) for axis in axes[1:]]


def axis_struct(axis: Axis, slots: Slots, out: Axis) -> tuple[Any, ...]:
    tiles, count = Divisor(axis.tiles), Divisor(slots.count)
    return axis.extent, axis.period, tiles, count, slots.spacing, axis.strides, out_struct(out)


def out_struct(axis: Axis) -> tuple[int, int, int]:
    return axis.period, axis.shift, axis.small_stride


def powers_of_two(least: int, most: int) -> list[int]:
    """From `least`, itself one, up to the first that reaches `most`."""
    return [1 << bits for bits in range(log2(least), max(log2(least), log2(most)) + 1)]


def log2(n: int) -> int:
    """Rounded up."""
    return max(n - 1, 0).bit_length()
