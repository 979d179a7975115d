"""Geometry for `_kernels/columns.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import Axis, ceil_div, round_up, unit_axis
from . import cost
from .launch import WARP, Divisor, Launch
from .split import WHOLE, Split, evenly
from .task import Task
from .walk import Slots, TileSweep, Walk, log2, out_struct, outer_slots

_BLOCK_THREADS = (128, 256, 512, 1024)
_WINDOW_VECTORS = (4, 8, 16, 32, 64, 256)
"""Narrow windows spare a second launch where the period is short; wide ones read longer bursts."""
_LONGEST_SWEEP = 8
"""1% faster than 4 over random shapes, and up to 10% on some."""
_MOST_SHARED_BYTES = 48 * 1024 - 16
"""CUDA's limit, less the room for a cluster's mbarrier."""


class Window(NamedTuple):
    """The part of the line that a block owns: `runs` runs, each folding as the axis `run` does."""

    walk: Walk
    run: Axis
    runs: int
    across: Axis
    """The axis that counts runs."""

    @property
    def positions(self) -> int:
        return self.runs * self.run.extent

    @property
    def vectors(self) -> int:
        return ceil_div(self.positions, self.walk.width)

    @property
    def pitch(self) -> int:
        """Of a lane's sums in shared memory: an odd count of vectors, against bank conflicts."""
        return (self.vectors | (self.vectors > 2)) * self.walk.width

    @property
    def slots(self) -> list[Slots]:
        windows = Slots(ceil_div(self.across.period, self.runs), self.positions)
        return [windows, *outer_slots(self.walk.axes)]

    @property
    def blocks(self) -> int:
        return math.prod(slots.number for slots in self.slots)

    @property
    def outputs(self) -> int:
        return self.runs * self.run.period


class Team(NamedTuple):
    """The threads that share an output in shared memory, and what each of them sums."""

    lane_bits: int
    tile_bits: int
    lanes_each: int
    tiles_each: int


class Columns(NamedTuple):
    window: Window
    tiles: TileSweep
    lanes: int
    split: Split = WHOLE

    @property
    def threads(self) -> int:
        return round_up(self.window.vectors * self.lanes, WARP)

    @property
    def shared_bytes(self) -> int:
        sums = self.window.pitch * self.lanes + self.split.inbox_sums(self.window.outputs)
        return sums * self.window.walk.task.sum.size

    @property
    def team(self) -> Team:
        """As many threads share an output as the block has to spare."""
        tiles = self.window.run.tiles
        spare = min(max(self.threads // self.window.outputs, 1), WARP).bit_length() - 1
        lane_bits = min(max(spare - (tiles.bit_length() - 1), 0), log2(self.lanes))
        tile_bits = min(spare - lane_bits, log2(tiles))
        each = ceil_div(self.lanes, 1 << lane_bits), ceil_div(tiles, 1 << tile_bits)
        return Team(lane_bits, tile_bits, *each)

    def work(self) -> cost.Work:
        window, team, threads = self.window, self.team, self.threads
        walk, task = window.walk, window.walk.task
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        rounds = ceil_div(self.tiles.total, self.lanes * self.split.blocks)
        tiles = cost.tiles_at_once(self.tiles, self.lanes, self.split.blocks)
        reads = [(window.vectors, walk.width * task.line.stride * size)]
        reads += [(axis.tiles, axis.period * axis.stride * size) for axis in walk.axes]
        bits = team.lane_bits + team.tile_bits
        writes = [(1 << bits, 0)]
        writes += [(a.period, a.small_stride * out_size) for a in (window.run, window.across)]
        passes = round_up(window.outputs << bits, WARP) / threads
        shorter, longer = sorted((team.lanes_each, team.tiles_each))
        turns = shorter * ceil_div(longer, 4)
        folding = passes * (40 + 6 * bits + 6 * shorter + 24 * turns)
        return cost.Work(
            walk,
            window.blocks,
            threads,
            cost.burst(walk, [window.positions] + [1] * len(walk.axes), tiles),
            rounds,
            batch=self.tiles.sweep.length,
            sums=walk.width,
            overhead=80 + 12 * walk.rank + rounds * (6 + 9 * walk.rank) + folding,
            reads=reads,
            sectors_written=passes * cost.touched(writes, out_size, cost.SECTOR),
            serial_steps=6 + math.ceil(passes) * (3 + 3 * turns + bits),
            split=self.split,
        )

    def launch(self) -> Launch:
        window, team = self.window, self.team
        walk = window.walk
        return walk.launch(
            "columns",
            slots=window.slots,
            sweep=self.tiles.sweep,
            line_out=window.across,
            blocks=window.blocks,
            split=self.split,
            threads=self.threads,
            shared_bytes=self.shared_bytes,
            inbox=window.pitch * self.lanes,
            fields=(
                Divisor(window.vectors),
                self.lanes,
                window.pitch,
                window.run.extent,
                window.runs,
                Divisor(window.run.period),
                out_struct(window.run),
                team.lane_bits,
                team.tile_bits,
                team.lanes_each > team.tiles_each,
            ),
            detail=f"windows {window.positions:,} wide and {self.lanes} deep",
        )


def schemes(task: Task, gpu: Gpu, in_parts: bool) -> Iterator[Columns]:
    if task.is_extreme and task.line.extent < WARP * task.width:
        return
    for window in dict.fromkeys(_windows(task)):
        tiles = window.walk.tile_sweep(_LONGEST_SWEEP)
        depths = {threads // window.vectors for threads in _BLOCK_THREADS} - {0}
        for lanes in sorted({evenly(tiles.total, depth) for depth in depths}):
            threads = window.blocks * Columns(window, tiles, lanes).threads
            for split in tiles.splits(threads, lanes, gpu, in_parts):
                scheme = Columns(window, tiles, lanes, split)
                if not split.clustered or scheme.shared_bytes <= _MOST_SHARED_BYTES:
                    yield scheme


def _windows(task: Task) -> Iterator[Window]:
    """The three kinds that `columns.cu` lists, at each width."""
    line, *outer = task.axes
    width, unit = task.width, unit_axis(len(task.big))
    most = _BLOCK_THREADS[-1] * width
    plain = Walk(task, task.axes, width)
    for vectors in [WARP] if task.is_extreme else _WINDOW_VECTORS:
        wanted = vectors * width
        if line.period >= wanted // 2:
            yield Window(plain, unit, _even_share(line.period, wanted, width), line)
        if line.period < line.extent and line.period <= most:
            wide = line.period * _repeats(line.period, min(wanted, line.extent), width)
            walk = Walk(task, (line._replace(period=wide), *outer), width)
            yield Window(walk, line._replace(extent=wide), 1, unit)
        if outer and outer[0].continues(line) and max(line.extent, line.period) <= most:
            across = outer[0]
            runs = min(_repeats(line.extent, wanted, width), across.period)
            both = Axis(
                across.extent * line.extent, across.period * line.extent, 0, line.strides, 0
            )
            walk = Walk(task, (both, *outer[1:]), width, runs * line.extent)
            yield Window(walk, line, runs, across)


def _even_share(total: int, most: int, multiple: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


def _repeats(length: int, wanted: int, width: int) -> int:
    """How many runs of `length` come near `wanted` positions, in whole vectors if a block can."""
    step = width // math.gcd(length, width)
    if step * length > _BLOCK_THREADS[-1] * width // 2:
        step = 1
    return max(wanted // length // step, 1) * step
