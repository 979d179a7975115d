"""Geometry for `_kernels/rows.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div, small_size
from . import cost
from .launch import WARP, Launch
from .split import WHOLE, Split
from .task import Task
from .walk import Slots, TileSweep, Walk, log2

_LEAST_THREADS, _MOST_THREADS = 256, 1024
_VECTORS_IN_A_SWEEP, _ELEMENTS_IN_A_SWEEP = 4, 8
"""Eight vectors are no faster than four, and leave short rows more empty places."""


class Rows(NamedTuple):
    tiles: TileSweep
    lanes: int
    split: Split = WHOLE

    @property
    def threads(self) -> int:
        return max(self.lanes, _LEAST_THREADS)

    @property
    def blocks(self) -> int:
        return ceil_div(small_size(self.tiles.walk.task.axes) * self.lanes, self.threads)

    def work(self) -> cost.Work:
        walk, task = self.tiles.walk, self.tiles.walk.task
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        rounds = ceil_div(self.tiles.total, self.lanes * self.split.blocks)
        positions = cost.shared_out(self.threads / self.lanes, (a.period for a in task.axes))
        positions[0] *= walk.width
        lanes = cost.shared_out(self.lanes, self.tiles.counts)
        reads = [(n, axis.period * axis.stride * size) for n, axis in zip(lanes, walk.axes)]
        reads += [(self.lanes / math.prod(lanes), 0)]
        reads += [(axis.period, axis.stride * size) for axis in task.axes]
        writes = [(self.lanes, 0), *((a.period, a.small_stride * out_size) for a in task.axes)]
        shuffles = log2(self.lanes) + 4 * (self.lanes > WARP)
        return cost.Work(
            walk,
            self.blocks,
            self.threads,
            cost.burst(
                walk, positions, cost.tiles_at_once(self.tiles, self.lanes, self.split.blocks)
            ),
            rounds,
            batch=self.tiles.sweep.length,
            sums=walk.width,
            overhead=50 + 10 * walk.rank + rounds * (6 + 9 * walk.rank) + 6 * shuffles,
            reads=reads,
            sectors_written=cost.touched(writes, out_size, cost.SECTOR) * min(WARP / self.lanes, 1),
            serial_steps=shuffles,
            split=self.split,
        )

    def launch(self) -> Launch:
        walk = self.tiles.walk
        return walk.launch(
            "rows",
            slots=[Slots(axis.period) for axis in walk.task.axes],
            sweep=self.tiles.sweep,
            line_out=walk.task.line,
            blocks=self.blocks,
            split=self.split,
            threads=self.threads,
            shared_bytes=self.split.inbox_sums(self.threads // self.lanes) * walk.task.sum.size,
            fields=(log2(self.lanes),),
            detail=f"{self.lanes} to an output",
        )


def schemes(task: Task, gpu: Gpu, in_parts: bool) -> Iterator[Rows]:
    yield from scalar_schemes(task, gpu, in_parts)
    line, *outer = task.axes
    if line.period == 1 and line.extent >= task.width > 1:
        walk = Walk(task, (line._replace(period=task.width), *outer), task.width)
        yield from _with_any_lanes(walk.tile_sweep(_VECTORS_IN_A_SWEEP), gpu, in_parts)


def scalar_schemes(task: Task, gpu: Gpu, in_parts: bool) -> Iterator[Rows]:
    return _with_any_lanes(Walk(task, task.axes, 1).tile_sweep(_ELEMENTS_IN_A_SWEEP), gpu, in_parts)


def _with_any_lanes(tiles: TileSweep, gpu: Gpu, in_parts: bool) -> Iterator[Rows]:
    for bits in range(min(log2(tiles.total), log2(_MOST_THREADS)) + 1):
        whole = Rows(tiles, 1 << bits)
        few = in_parts or tiles.walk.task.is_extreme
        if few and whole.lanes not in (1, _LEAST_THREADS, _MOST_THREADS):
            continue
        for split in tiles.splits(whole.blocks * whole.threads, whole.lanes, gpu, in_parts):
            # With fewer lanes, a block of a cluster would have too many sums to send.
            if whole.lanes >= WARP or not split.clustered:
                yield whole._replace(split=split)
