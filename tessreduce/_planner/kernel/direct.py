"""Geometry for `_kernels/direct.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div
from . import cost
from .launch import Access, Launch
from .split import MOST_TERMS_PER_THREAD, WHOLE, Split
from .task import Task
from .walk import Slots, Sweep, Walk, fullest, out_struct, outer_slots

_THREADS = 256
_LONGEST_RUN = 9
"""A vector of such runs takes 36 registers. Longer ones do as well as rows."""


class Direct(NamedTuple):
    walk: Walk
    swept: int
    """The index of the swept axis."""
    length: int
    """Of a sweep."""
    unroll: int
    transposes: bool = False
    split: Split = WHOLE

    @property
    def slots(self) -> list[Slots]:
        """A thread owns the first slot of its sweep."""
        slots = _all_slots(self.walk)
        count, spacing = slots[self.swept]
        spacing = self.length if self.transposes else spacing
        slots[self.swept] = Slots(ceil_div(count, self.length), spacing)
        return slots

    @property
    def stores_vectors(self) -> bool:
        walk = self.walk
        line, *outer = walk.axes
        whole = line.small_stride == 1 and line.period % walk.width == 0
        return whole and walk.task.out.is_aligned(walk.width, *(a.small_stride for a in outer))

    def work(self) -> cost.Work:
        walk, task, slots = self.walk, self.walk.task, self.slots
        line, *outer = walk.axes
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        # A warp waits for its longest line, but outer axes are ragged for whole warps.
        terms = line.tiles * math.prod(max(axis.extent / axis.period, 1) for axis in outer)
        rounds = max(math.ceil(terms / self.unroll - 0.2), 1)
        positions = cost.shared_out(_THREADS, (each.number for each in slots))
        if self.transposes or positions[self.swept] == slots[self.swept].number:
            positions[self.swept] *= self.length
        positions[0] *= walk.width
        tiles = cost.shared_out(self.unroll, (axis.tiles for axis in walk.axes))
        writes = [(n, gap * a.small_stride * out_size) for a, (n, gap) in zip(walk.axes, slots)]
        if self.transposes:
            writes.insert(0, (self.length, walk.axes[self.swept].small_stride * out_size))
        stored = walk.width if self.stores_vectors else 1
        stores = self.length * walk.width // stored
        stepping = rounds * self.unroll * (6 + 6 * walk.rank)
        return cost.Work(
            walk,
            _blocks(slots),
            _THREADS,
            cost.burst(walk, positions, tiles),
            rounds,
            batch=self.unroll * self.length,
            sums=self.length * walk.width,
            overhead=35 + 14 * walk.rank + stepping + stores * (7 + 12 * self.transposes),
            reads=[(n, gap * a.stride * size) for a, (n, gap) in zip(walk.axes, slots)],
            sectors_written=stores * cost.touched(writes, stored * out_size, cost.SECTOR),
        )

    def launch(self) -> Launch:
        walk, slots = self.walk, self.slots
        count, spacing = slots[self.swept]
        order = ", transposed" if self.transposes else ""
        return walk.launch(
            "direct",
            slots=slots,
            sweep=Sweep(self.swept, self.length, 1 if self.transposes else count * spacing),
            line_out=walk.axes[0],
            blocks=_blocks(slots),
            threads=_THREADS,
            fields=(out_struct(walk.axes[self.swept]),),
            settings=[
                ("DIRECT_THREADS", _THREADS),
                ("UNROLL", self.unroll),
                ("TRANSPOSES", self.transposes),
                ("OUT_ACCESS", Access.ALIGNED if self.stores_vectors else Access.STRIDED),
            ],
            detail=f"{self.unroll} at a time{order}",
        )


def schemes(task: Task, gpu: Gpu, in_parts: bool) -> Iterator[Direct]:
    """Long sweeps suit outputs of one or two terms. With more, several terms at a time is best."""
    scalar = Walk(task, task.axes, 1)
    if in_parts or scalar.terms > MOST_TERMS_PER_THREAD:
        return
    kept = [index for index, axis in enumerate(task.axes) if axis.period > 1]
    innermost = min(kept, key=lambda index: abs(task.axes[index].small_stride), default=0)
    for direct in _batched(scalar, 8, 1), _batched(scalar, 4, 4):
        yield direct
        if kept and innermost != kept[0]:
            yield direct._replace(swept=innermost, transposes=True)
    yield from (direct for direct in _vector_schemes(task) if _holds_vectors(direct.walk))


def _vector_schemes(task: Task) -> Iterator[Direct]:
    vector = Walk(task, task.axes, task.width)
    if vector.access[0] is Access.ALIGNED:
        yield _batched(vector, 1, 4)
    elif vector.access[0] is Access.SHIFTED:
        yield _batched(vector, 2, 1)
        narrower = (Walk(task, task.axes, width) for width in (4, 2) if width < task.width)
        if aligned := next((walk for walk in narrower if walk.access[0] is Access.ALIGNED), None):
            yield from (_batched(aligned, 8, 1), _batched(aligned, 4, 2))
    if _has_short_runs(task) and not task.follows:  # see `Load<T, Access::runs>`
        yield _batched(Walk(task, task.axes[1:], task.width, run=task.line.extent), 1, 4)


def _batched(walk: Walk, length: int, unroll: int) -> Direct:
    """Sweeps of `length`, `unroll` at a time, or as near as the registers allow."""
    loads = walk.loads_fitting(length * unroll)
    length = min(length, loads)
    swept = fullest([slots.number for slots in _all_slots(walk)], length)
    return Direct(walk, swept, length, loads // length)


def _holds_vectors(walk: Walk) -> bool:
    """Whether the line's period has room for a vector, and its shift cuts none in two."""
    period, shift, width = walk.axes[0].period, walk.axes[0].shift, walk.width
    return period >= width > 1 and (shift == 0 or shift % width == period % width == 0)


def _has_short_runs(task: Task) -> bool:
    """Whether the line is a short row that sums to one value, and rows lie in aligned vectors."""
    line, *outer = task.axes
    if len(task.big) > 1 or not outer or not (line.period == line.stride == 1):
        return False
    across, *rest = outer
    tile_stride = across.period * across.stride if across.tiles > 1 else 0
    aligned = task.big[0].is_aligned(task.width, tile_stride, *(axis.stride for axis in rest))
    return line.extent <= _LONGEST_RUN and across.continues(line) and aligned


def _all_slots(walk: Walk) -> list[Slots]:
    return [Slots(ceil_div(walk.axes[0].period, walk.width), walk.width), *outer_slots(walk.axes)]


def _blocks(slots: list[Slots]) -> int:
    return ceil_div(math.prod(each.number for each in slots), _THREADS)
