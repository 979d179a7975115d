"""Geometry for `_kernels/rows.cu`."""

from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div, small_size
from . import cost
from .launch import WARP, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Walk, log2, outer_slots, powers_of_two

_LEAST_THREADS = 256


class Rows(NamedTuple):
    walk: Walk
    lanes: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return max(self.lanes, _LEAST_THREADS)

    @property
    def blocks(self) -> int:
        return ceil_div(small_size(self.walk.task.axes) * self.lanes, self.threads)

    @property
    def unroll(self) -> int:
        return min(self.walk.loads_in_flight, 8)

    def work(self) -> cost.Work:
        walk, task = self.walk, self.walk.task
        size = task.big[0].dtype.size
        rounds = ceil_div(walk.terms, self.lanes * self.splits * self.unroll)
        loads = rounds * self.unroll
        pattern, lanes = [], float(self.lanes)
        for axis in walk.axes:
            pattern.append((min(axis.tiles, lanes), axis.period * axis.stride * size))
            lanes /= pattern[-1][0]
        pattern += [(axis.period, axis.stride * size) for axis in task.axes]
        outputs = [(self.lanes, 0)] + [(a.period, a.small_stride * task.out.dtype.size) for a in task.axes]
        return cost.Work(
            self.blocks * self.splits,
            self.threads,
            task.bytes_read + task.bytes_written * self.splits,
            rounds,
            loads * cost.load_requests(walk),
            loads * (cost.load_instructions(walk) + 7 * walk.rank) + 8 * walk.rank + 30 + 5 * log2(self.lanes),
            cost.touched(pattern, walk.width * size, cost.CACHE_LINE),
            cost.touched(outputs, task.out.dtype.size, cost.SECTOR),
            log2(self.lanes) + 4 * (self.lanes > WARP),
        )

    def launch(self) -> Launch:
        line = self.walk.task.line
        return self.walk.launch(
            "rows",
            slots=[Slots(line.period), *outer_slots(self.walk.axes)],
            line_out=line,
            grid=(self.blocks, self.splits),
            threads=self.threads,
            fields=(log2(self.lanes),),
            settings={"UNROLL": self.unroll},
            detail=f"{self.lanes} threads an output",
        )


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Rows]:
    line = task.line
    walks = [Walk.over(task, task.axes, 1)]
    if line.period == 1 and line.extent >= task.width > 1:
        axes = (line._replace(period=task.width), *task.axes[1:])
        walks.append(Walk.over(task, axes, task.width))
    for walk in walks:
        for lanes in powers_of_two(1, min(ceil_div(walk.terms, 2), 1024)):
            rows, each = Rows(walk, lanes), ceil_div(walk.terms, lanes)
            if not split and each <= MOST_TERMS_PER_THREAD:
                yield rows
            elif split and lanes in (1, 256, 1024):
                for splits in cost.split_counts(rows.blocks, rows.threads, each, gpu):
                    yield rows._replace(splits=splits)
