"""Geometry for `_kernels/direct.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div
from . import cost
from .launch import WARP, Access, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Walk, axis_struct, log2, outer_slots

_THREADS = 256


class Direct(NamedTuple):
    walk: Walk
    swept: int
    """The index of the swept axis."""
    sweep: int
    unroll: int
    lanes: int = 1
    transposes: bool = False
    splits: int = 1

    @property
    def slots(self) -> list[Slots]:
        walk = self.walk
        slots = [Slots(ceil_div(walk.axes[0].period, walk.width), walk.width)]
        slots += outer_slots(walk.axes)
        count, spacing = slots[self.swept]
        slots[self.swept] = Slots(ceil_div(count, self.sweep), self.sweep if self.transposes else spacing)
        return slots

    @property
    def blocks(self) -> int:
        return ceil_div(math.prod(slots.count for slots in self.slots) * self.lanes, _THREADS)

    @property
    def stores_vectors(self) -> bool:
        walk = self.walk
        line, *outer = walk.axes
        steps = (line.period, line.shift, *(axis.small_stride for axis in outer))
        whole = line.period % walk.width == line.shift % walk.width == 0
        return line.small_stride == 1 and whole and walk.task.out.is_aligned(walk.width, *steps)

    def work(self) -> cost.Work:
        walk, task = self.walk, self.walk.task
        line, slots = task.line, self.slots
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        terms = ceil_div(line.tiles, self.lanes) * math.prod(max(a.extent / a.period, 1) for a in walk.axes[1:])
        rounds = math.ceil(terms / self.unroll)
        loads = rounds * self.unroll * self.sweep
        pattern = [(self.lanes, line.period * line.stride * size)]
        pattern += [(s.count, s.spacing * a.stride * size) for a, s in zip(walk.axes, slots)]
        pattern[:2] = sorted(pattern[:2], key=lambda part: part[1]) if self.lanes * slots[0].count <= WARP else pattern[:2]
        outputs = [(self.sweep, walk.axes[self.swept].small_stride * out_size)] if self.transposes else [(self.lanes, 0)]
        outputs += [(s.count, s.spacing * a.small_stride * out_size) for a, s in zip(walk.axes, slots)]
        stores = self.sweep * (1 if self.stores_vectors else walk.width)
        stored = out_size * (walk.width if self.stores_vectors else 1)
        return cost.Work(
            self.blocks,
            _THREADS,
            task.bytes_read + task.bytes_written,
            rounds,
            loads * cost.load_requests(walk),
            loads * (cost.load_instructions(walk) + 3) + rounds * self.unroll * (6 * walk.rank + 6)
            + 10 * walk.rank + 30 + stores * (8 + 8 * self.transposes) + 2 * self.sweep * log2(self.lanes),
            cost.touched(pattern, walk.width * size, cost.CACHE_LINE),
            stores * cost.touched(outputs, stored, cost.SECTOR),
            log2(self.lanes),
        )

    def launch(self) -> Launch:
        walk, slots = self.walk, self.slots
        swept, own = walk.axes[self.swept], slots[self.swept]
        step = 1 if self.transposes else own.count * own.spacing
        return walk.launch(
            "direct",
            slots=slots,
            line_out=walk.axes[0],
            grid=(self.blocks, 1),
            threads=_THREADS,
            fields=(log2(self.lanes), self.swept, step, axis_struct(swept, own, swept)),
            settings={
                "DIRECT_THREADS": _THREADS,
                "SWEEP": self.sweep,
                "UNROLL": self.unroll,
                "TRANSPOSES": self.transposes,
                "OUT_ACCESS": Access.ALIGNED if self.stores_vectors else Access.STRIDED,
            },
            detail=f"{self.sweep * walk.width} outputs a thread"
            + (", transposed" if self.transposes else ""),
        )


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Direct]:
    line = task.line
    scalar = Walk.over(task, task.axes, 1)
    if split or scalar.terms > MOST_TERMS_PER_THREAD:
        return
    fit = scalar.loads_in_flight
    for sweep, unroll in {(min(fit, 8), 1), (fit, 1), (min(fit, 4), max(fit // 4, 1)), (min(fit, 8), max(fit // 8, 1))}:
        swept = _best_swept(scalar, sweep)
        for lanes in (1, 2, 4, 8, 16, 32):
            if lanes == 1 or (line.tiles >= 2 * lanes and line.period * lanes <= 4 * WARP):
                yield Direct(scalar, swept, sweep, unroll, lanes)
        kept = [index for index, axis in enumerate(task.axes) if axis.period > 1]
        innermost = min(kept, key=lambda index: abs(task.axes[index].small_stride), default=0)
        if kept and innermost != kept[0]:
            yield Direct(scalar, innermost, sweep, unroll, transposes=True)
    if line.period >= task.width > 1:
        vector = Walk.over(task, task.axes, task.width)
        fit = min(vector.loads_in_flight, 4)
        for sweep in {1, max(fit // 2, 1), fit}:
            yield Direct(vector, _best_swept(vector, sweep), sweep, fit // sweep)


def _best_swept(walk: Walk, sweep: int) -> int:
    """The axis that leaves the fewest places of a sweep empty, to the nearest tenth; the outermost
    of equals, so that neighbouring threads read neighbouring elements."""

    def fullness(index: int) -> tuple[float, int]:
        count = ceil_div(walk.axes[index].period, 1 if index else walk.width)
        return round(count / (ceil_div(count, sweep) * sweep), 1), index

    return max(range(len(walk.axes)), key=fullness)
