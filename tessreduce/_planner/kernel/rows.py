"""Geometry for `_kernels/rows.cu`."""

from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div, small_size
from . import cost
from .launch import WARP, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Sweep, Walk, log2, outer_slots


class Rows(NamedTuple):
    walk: Walk
    sweep: Sweep
    lanes: int
    threads: int
    splits: int = 1

    @property
    def blocks(self) -> int:
        return ceil_div(small_size(self.walk.task.axes) * self.lanes, self.threads)

    def work(self) -> cost.Work:
        walk, task = self.walk, self.walk.task
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        rounds = ceil_div(walk.sweeps(self.sweep), self.lanes * self.splits)
        reads, lanes = [], float(self.lanes)
        for index, axis in enumerate(walk.axes):
            tiles = ceil_div(axis.tiles, self.sweep.length if index == self.sweep.axis else 1)
            reads.append((min(tiles, lanes), axis.period * axis.stride * size))
            lanes /= reads[-1][0]
        reads += [(lanes, 0), *((axis.period, axis.stride * size) for axis in task.axes)]
        writes = [(self.lanes, 0), *((axis.period, axis.small_stride * out_size) for axis in task.axes)]
        shuffles = log2(self.lanes) + 4 * (self.lanes > WARP)
        return cost.Work(
            walk,
            self.blocks * self.splits,
            self.threads,
            task.bytes_written * self.splits,
            rounds,
            self.sweep.length,
            overhead=50 + 10 * walk.rank + rounds * (6 + 9 * walk.rank) + 6 * shuffles,
            reads=reads,
            sectors_written=cost.touched(writes, out_size, cost.SECTOR) * min(WARP / self.lanes, 1),
            serial_steps=shuffles,
        )

    def launch(self) -> Launch:
        line = self.walk.task.line
        return self.walk.launch(
            "rows",
            slots=[Slots(line.period), *outer_slots(self.walk.axes)],
            sweep=self.sweep,
            line_out=line,
            grid=(self.blocks, self.splits),
            threads=self.threads,
            fields=(log2(self.lanes),),
            detail=f"{self.lanes} to an output",
        )


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Rows]:
    line = task.line
    walks = [Walk(task, task.axes, 1)]
    if line.period == 1 and line.extent >= task.width > 1:
        walks.append(Walk(task, (line._replace(period=task.width), *task.axes[1:]), task.width))
    for walk in walks:
      for length in {walk.loads_fitting(32, 4), walk.loads_fitting(32, 8)}:
        sweep = walk.sweep_of_tiles(length)
        sweeps = walk.sweeps(sweep)
        for lanes in (1 << bits for bits in range(min(log2(sweeps), 10) + 1)):
          for threads in {max(lanes, 128), max(lanes, 256)}:
            rows, each = Rows(walk, sweep, lanes, threads), ceil_div(sweeps, lanes)
            if not split and each * length <= MOST_TERMS_PER_THREAD:
                yield rows
            elif split and lanes in (1, 256, 1024) and threads >= 256:
                for splits in cost.split_counts(rows.blocks, rows.threads, each, length, gpu):
                    yield rows._replace(splits=splits)
