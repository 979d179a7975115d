"""Geometry for `_kernels/direct.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div
from . import cost
from .launch import WARP, Access, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Sweep, Walk, fullest, log2, out_struct, outer_slots

_THREADS = 256
_LONGEST_RUN = 9


class Direct(NamedTuple):
    walk: Walk
    swept: int
    """The index of the swept axis."""
    length: int
    """Of a sweep."""
    unroll: int
    lanes: int = 1
    transposes: bool = False
    splits: int = 1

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
        terms = ceil_div(line.tiles, self.lanes) * math.prod(max(a.extent / a.period, 1) for a in outer)
        rounds = max(math.ceil(terms / self.unroll - 0.2), 1)
        reads = [(self.lanes, line.period * line.stride * size)]
        reads += [(s.count, s.spacing * a.stride * size) for a, s in zip(walk.axes, slots)]
        turned = (self.length, walk.axes[self.swept].small_stride * out_size)
        writes = [turned if self.transposes else (self.lanes, 0)]
        writes += [(s.count, s.spacing * a.small_stride * out_size) for a, s in zip(walk.axes, slots)]
        stored = walk.width if self.stores_vectors else 1
        stores = self.length * walk.width // stored
        return cost.Work(
            walk,
            _blocks(slots, self.lanes),
            _THREADS,
            task.bytes_written,
            rounds,
            self.unroll * self.length,
            overhead=40 + 14 * walk.rank + rounds * self.unroll * (6 + 6 * walk.rank)
            + stores * (7 + 12 * self.transposes) + 2 * self.length * log2(self.lanes),
            reads=reads,
            sectors_written=stores * cost.touched(writes, stored * out_size, cost.SECTOR),
            serial_steps=log2(self.lanes),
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
            grid=(_blocks(slots, self.lanes), 1),
            threads=_THREADS,
            fields=(log2(self.lanes), out_struct(walk.axes[self.swept])),
            settings=[
                ("DIRECT_THREADS", _THREADS),
                ("UNROLL", self.unroll),
                ("TRANSPOSES", self.transposes),
                ("OUT_ACCESS", Access.ALIGNED if self.stores_vectors else Access.STRIDED),
            ],
            detail=f"{self.unroll} at a time{order}",
        )


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Direct]:
    line = task.line
    scalar = Walk(task, task.axes, 1)
    if split or scalar.terms > MOST_TERMS_PER_THREAD:
        return
    fit = scalar.loads_fitting(24, 16)
    for length, unroll in {(min(fit, 8), 1), (fit, 1), (min(fit, 4), max(fit // 4, 1)), (min(fit, 8), max(fit // 8, 1))}:
        swept = _best_swept(scalar, length)
        for lanes in (1, 2, 4, 8, 16, 32):
            if lanes == 1 or (line.tiles >= 2 * lanes and line.period * lanes <= 4 * WARP):
                yield Direct(scalar, swept, length, unroll, lanes)
        kept = [index for index, axis in enumerate(task.axes) if axis.period > 1]
        innermost = min(kept, key=lambda index: abs(task.axes[index].small_stride), default=0)
        if kept and innermost != kept[0]:
            yield Direct(scalar, innermost, length, unroll, transposes=True)
    for walk in _vector_walks(task):
        fit = walk.loads_fitting(32, 4)
        shapes = {(1, fit), (max(fit // 2, 1), min(fit, 2)), (fit, 1), (max(fit // 2, 1), 1)}
        if walk.width < task.width:
            shapes = {(8, 1), (4, 2), (2, 4)}
        for length, unroll in shapes:
            yield Direct(walk, _best_swept(walk, length), length, unroll)


def _vector_walks(task: Task) -> Iterator[Walk]:
    line, *outer = task.axes
    width = task.width
    walks = [Walk(task, task.axes, width)]
    if walks[0].access[0] is Access.SHIFTED:
        narrower = (Walk(task, task.axes, w) for w in (4, 2) if w < width)
        walks += [walk for walk in narrower if walk.access[0] is Access.ALIGNED][:1]
    if _has_short_runs(task):
        walks.append(Walk(task, tuple(outer), width, run=line.extent))
    for walk in walks:
        period, shift = walk.axes[0].period, walk.axes[0].shift
        wraps_a_vector = shift and (shift % walk.width or period % walk.width)
        if period >= walk.width > 1 and not wraps_a_vector:
            yield walk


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


def _blocks(slots: list[Slots], lanes: int) -> int:
    return ceil_div(math.prod(each.count for each in slots) * lanes, _THREADS)


def _best_swept(walk: Walk, length: int) -> int:
    return fullest([slots.count for slots in _all_slots(walk)], length)
