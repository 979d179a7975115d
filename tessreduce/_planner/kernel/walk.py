"""How threads walk a task's terms: the part of a launch that all families of fold share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..gpu import Gpu
from ..modes import Axes, Axis, ceil_div, most_terms, small_size, unit_axis
from .launch import (
    Access,
    Divisor,
    Launch,
    Variant,
    compiled_rank,
    index_bits,
    span,
    tiling_struct,
)
from .overlap import overlap_struct
from .split import WHOLE, Split, Unsplit
from .task import Task

_LOAD_REGISTERS = 32
"""Half of what a thread has in a block of 1,024. The indices of a high rank take most of them."""


class Slots(NamedTuple):
    """How an axis's period is shared out: `number` slots, `spacing` positions apart."""

    number: int
    spacing: int = 1


class Sweep(NamedTuple):
    """`length` loads that a thread starts together, `step` positions apart on one axis."""

    axis: int
    length: int
    step: int


@dataclass(frozen=True)
class Walk:
    """A task's axes as a family presents them, and the vectors that it loads along the line."""

    task: Task
    axes: Axes
    width: int
    window: int = 0
    """If not 0, vectors also start afresh at every multiple of this position."""
    run: int = 1
    """Above 1, each element of a vector is the sum of this many neighbours in memory."""

    @cached_property
    def access(self) -> tuple[Access, ...]:
        """For each big array."""
        if self.run > 1:
            return (Access.RUNS,)
        return tuple(map(self._access, range(len(self.task.big))))

    @cached_property
    def whole(self) -> bool:
        """Whether no vector is cut short."""
        return self._starts_on_vectors and self.axes[0].extent % self.width == 0

    @property
    def masks(self) -> bool:
        """Whether additions check that their element exists.

        In an evenly tiled line, an element past the end can only reach a sum that is never stored.
        The check is dropped only for narrow types, where its cost shows, to compile fewer kernels.
        """
        line = self.axes[0]
        narrow = self.task.big[0].dtype.size < 4
        return not self.whole and not (narrow and line.extent % line.period == 0)

    @cached_property
    def terms(self) -> int:
        """The most vectors that one slot sums."""
        return most_terms(self.axes)

    @cached_property
    def rank(self) -> int:
        return compiled_rank(len(self.axes))

    @cached_property
    def registers(self) -> int:
        """That one vector of terms takes while it loads."""
        total = 0
        for operand, access in zip(self.task.big[:2], self.access):
            element, vector = (ceil_div(n * operand.dtype.size, 4) for n in (1, self.width))
            sizes = {
                Access.ALIGNED: vector + 2 * (not self.whole),  # with its offset and count
                Access.SHIFTED: vector + 4,
                Access.STRIDED: element * self.width,
                Access.SAME: element,
            }
            total += sizes.get(access, vector * self.run)
        return total

    def loads_fitting(self, most: int) -> int:
        """How many vectors of terms a thread can load at once: a power of two, up to `most`."""
        registers = _LOAD_REGISTERS if self.rank <= 8 else _LOAD_REGISTERS // 4
        return 1 << (min(max(registers // self.registers, 1), most).bit_length() - 1)

    def tile_sweep(self, most: int) -> "TileSweep":
        """Along the axis whose tiles leave the fewest places empty; the outermost of equals."""
        length = self.loads_fitting(most)
        counts = [axis.tiles for axis in self.axes]
        index = fullest(counts, length)
        counts[index] = ceil_div(counts[index], length)
        sweep = Sweep(index, length, counts[index] * self.axes[index].period)
        return TileSweep(self, sweep, counts, math.prod(counts))

    def launch(
        self,
        family: str,
        *,
        slots: Sequence[Slots],
        sweep: Sweep,
        line_out: Axis,
        blocks: int,
        threads: int,
        fields: tuple[Any, ...],
        detail: str,
        settings: Sequence[tuple[str, Any]] = (),
        split: Split = WHOLE,
        shared_bytes: int = 0,
        inbox: int = 0,
    ) -> Launch:
        """`line_out` is the axis of the result that the line's positions count along. `fields`
        follow the `Fold` in the family's `Geometry`, and `settings` are its own constants."""
        task, grid = self.task, (blocks, split.blocks)
        spans = [span(self.axes, index) for index in range(len(task.big))]
        bits = index_bits(
            # The inputs' offsets may use the spare bit. The echo's also number its elements.
            *(reach // 2 + self.width for reach in spans[:2]),
            *spans[2:],
            *(max(axis.extent, axis.period) for axis in self.axes),
            *(
                sum(abs(a.small_stride) * a.period for a in axes)
                for axes in (task.axes, task.echo_axes)
            ),
            sweep.length * sweep.step // 2,
            blocks * threads,
            split.parts * small_size(task.axes),
            self.terms,
        )
        variant = Variant(family, bits, (*self._settings(sweep).items(), *settings))
        fold = self._fold_struct(slots, sweep, line_out, split)
        geometry = (
            (overlap_struct(task, blocks, split), split.cluster_struct(inbox), *fold),
            *fields,
        )
        moved = task.bytes_read + task.bytes_written * (split.parts + task.accumulate)
        loads = f"{sweep.length} x {self.width * task.big[0].dtype.size}-byte loads"
        notes = [loads if self.width == 1 else f"{loads} ({self.access[0].value})", detail]
        detail = ", ".join([*notes, str(split)] if split.blocks > 1 else notes)
        return Launch(
            variant,
            grid,
            threads,
            shared_bytes,
            geometry,
            detail,
            moved,
            split.clustered,
            task.follows,
        )

    @property
    def _starts_on_vectors(self) -> bool:
        return self.axes[0].period % self.width == self.window % self.width == 0

    def _access(self, array: int) -> Access:
        stride, *outer = (axis.strides[array] for axis in self.axes)
        if self.width == 1:
            return Access.ALIGNED
        if stride != 1:
            return Access.STRIDED if stride else Access.SAME
        operand = self.task.big[array]
        if self._starts_on_vectors and operand.is_aligned(self.width, *outer):
            return Access.ALIGNED
        return operand.unaligned_access(self.width)

    @property
    def _echo_rank(self) -> int:
        return compiled_rank(len(self.task.echo_axes)) if self.task.factor else 1

    def _settings(self, sweep: Sweep) -> dict[str, Any]:
        task = self.task
        grad, weight = (*task.big, task.big[0])[:2]
        access = (*self.access, Access.ALIGNED, Access.ALIGNED)
        return {
            "Grad": grad.dtype,
            "Weight": weight.dtype,
            "Factor": task.factor or grad.dtype,
            "Sum": task.sum,
            "Out": task.out.dtype,
            "BIG_ARRAYS": len(task.big),
            "RANK": self.rank,
            "TILING_RANK": self._echo_rank,
            "WIDTH": self.width,
            "RUN": self.run,
            "SWEEP": sweep.length,
            "WHOLE_VECTORS": self.whole,
            "MASKS": self.masks,
            "GRAD_ACCESS": access[0],
            "WEIGHT_ACCESS": access[1],
            "ECHO_ACCESS": Access.ALIGNED if access[2] is Access.ALIGNED else Access.STRIDED,
            "ROTATES": any(axis.shift for axis in task.axes),
            "ACCUMULATES": task.accumulate,
        }

    def _fold_struct(
        self, slots: Sequence[Slots], sweep: Sweep, line_out: Axis, split: Split
    ) -> tuple[Any, ...]:
        task, swept = self.task, self.axes[sweep.axis]
        tiles = [axis.tiles for axis in self.axes]
        tiles[sweep.axis] = ceil_div(swept.tiles, sweep.length)
        axes = list(map(_axis_struct, self.axes, tiles, slots, (line_out, *self.axes[1:])))
        padding = unit_axis(len(task.big))
        axes += [_axis_struct(padding, 1, Slots(1), padding)] * (self.rank - len(axes))
        jump = tuple(sweep.step * stride for stride in swept.strides)
        return (
            math.prod(each.number for each in slots),
            math.prod(tiles),
            (sweep.axis, swept.extent, sweep.step, 0 if sweep.axis else sweep.step, jump),
            task.out.start,
            0 if split.clustered else small_size(task.axes),
            tuple(operand.start for operand in task.big),
            tuple(map(task.end, range(len(task.big)))),
            tuple(axes),
            tiling_struct((*task.echo_axes, *[padding] * (self._echo_rank - len(task.echo_axes)))),
        )


class TileSweep(NamedTuple):
    """A sweep over a slot's tiles, as rows and columns make them."""

    walk: Walk
    sweep: Sweep
    counts: Sequence[int]
    """For each axis, at how many of its tiles a sweep starts."""
    total: int

    def splits(self, threads: int, lanes: int, gpu: Gpu, in_parts: bool) -> list[Split]:
        """Of a launch of `threads` in all, in which `lanes` take turns at a slot's sweeps."""
        unsplit = Unsplit(self.walk.task, threads, ceil_div(self.total, lanes), self.sweep.length)
        return unsplit.splits(gpu, in_parts)


def outer_slots(axes: Axes) -> list[Slots]:
    """A slot for each position of every axis but the line."""
    return [Slots(axis.period) for axis in axes[1:]]


def fullest(counts: Sequence[int], length: int) -> int:
    """Which of `counts` best fills groups of `length`, to a twentieth; the last of equals."""
    fullness = [round(20 * count / (ceil_div(count, length) * length)) for count in counts]
    return max(range(len(counts)), key=lambda index: (fullness[index], index))


def out_struct(axis: Axis) -> tuple[int, int, int]:
    return axis.period, axis.shift, axis.small_stride


def log2(n: int) -> int:
    """Rounded up."""
    return max(n - 1, 0).bit_length()


def _axis_struct(axis: Axis, tiles: int, slots: Slots, out: Axis) -> tuple[Any, ...]:
    divisors = Divisor(tiles), Divisor(slots.number)
    return axis.extent, axis.period, *divisors, slots.spacing, axis.strides, out_struct(out)
