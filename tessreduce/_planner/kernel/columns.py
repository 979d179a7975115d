"""Geometry for `_kernels/columns.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import Axis, ceil_div, round_up, unit_axis
from . import cost
from .launch import WARP, Divisor, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Sweep, Walk, log2, out_struct, outer_slots

_MOST_THREADS = 1024
_BLOCK_THREADS = (128, 256, 512, 1024)
_WINDOW_VECTORS = (2, 4, 8, 16, 32, 64, 128, 256)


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
    def slots(self) -> list[Slots]:
        windows = Slots(ceil_div(self.across.period, self.runs), self.positions)
        return [windows, *outer_slots(self.walk.axes)]

    @property
    def blocks(self) -> int:
        return math.prod(slots.count for slots in self.slots)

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
    sweep: Sweep
    lanes: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return round_up(self.window.vectors * self.lanes, WARP)

    @property
    def team(self) -> Team:
        """As many threads share an output as the block has to spare."""
        tiles = self.window.run.tiles
        spare = min(max(self.threads // self.window.outputs, 1), WARP).bit_length() - 1
        tile_bits = min(spare, log2(tiles + 1) - 1)
        lane_bits = min(spare - tile_bits, log2(self.lanes))
        tile_bits = min(spare - lane_bits, log2(tiles))
        return Team(
            lane_bits, tile_bits, ceil_div(self.lanes, 1 << lane_bits), ceil_div(tiles, 1 << tile_bits)
        )

    def work(self) -> cost.Work:
        window, team = self.window, self.team
        walk, task = window.walk, window.walk.task
        size, out_size = task.big[0].dtype.size, task.out.dtype.size
        rounds = ceil_div(walk.sweeps(self.sweep), self.lanes * self.splits)
        reads = [(window.vectors, walk.width * task.line.stride * size)]
        reads += [(axis.tiles, axis.period * axis.stride * size) for axis in walk.axes]
        bits = team.lane_bits + team.tile_bits
        writes = [(1 << bits, 0)]
        writes += [(axis.period, axis.small_stride * out_size) for axis in (window.run, window.across)]
        passes = round_up(window.outputs << bits, WARP) / self.threads
        shorter, longer = sorted((team.lanes_each, team.tiles_each))
        turns = shorter * ceil_div(longer, 4)
        return cost.Work(
            walk,
            window.blocks * self.splits,
            self.threads,
            task.bytes_written * self.splits,
            rounds,
            self.sweep.length,
            overhead=80 + 12 * walk.rank + rounds * (6 + 9 * walk.rank) + passes * (40 + 6 * bits + 6 * shorter + 24 * turns),
            reads=reads,
            sectors_written=passes * cost.touched(writes, out_size, cost.SECTOR),
            serial_steps=6 + math.ceil(passes) * (3 + 3 * turns + bits),
        )

    def launch(self) -> Launch:
        window, team = self.window, self.team
        walk = window.walk
        pitch = (window.vectors | (window.vectors > 2)) * walk.width  # odd, against bank conflicts
        return walk.launch(
            "columns",
            slots=window.slots,
            sweep=self.sweep,
            line_out=window.across,
            grid=(window.blocks, self.splits),
            threads=self.threads,
            shared_bytes=pitch * self.lanes * walk.task.sum.size,
            fields=(
                Divisor(window.vectors),
                self.lanes,
                pitch,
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


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Columns]:
    for window in dict.fromkeys(_windows(task)):
      for length in {window.walk.loads_fitting(32, 4), window.walk.loads_fitting(32, 8)}:
        sweep = window.walk.sweep_of_tiles(length)
        sweeps = window.walk.sweeps(sweep)
        depths = {min(threads // window.vectors, sweeps) for threads in _BLOCK_THREADS} - {0}
        for lanes in sorted({ceil_div(sweeps, ceil_div(sweeps, depth)) for depth in depths}):
            columns, each = Columns(window, sweep, lanes), ceil_div(sweeps, lanes)
            if split:
                for splits in cost.split_counts(window.blocks, columns.threads, each, length, gpu):
                    yield columns._replace(splits=splits)
            elif each * length <= MOST_TERMS_PER_THREAD:
                yield columns


def _windows(task: Task) -> Iterator[Window]:
    line, *outer = task.axes
    width, unit = task.width, unit_axis(len(task.big))
    most = _MOST_THREADS * width
    for vectors in _WINDOW_VECTORS:
        wanted = vectors * width
        if line.period >= wanted // 2:
            runs = _even_share(line.period, wanted, width)
            yield Window(Walk(task, task.axes, width), unit, runs, line)
        if line.period < line.extent and line.period <= most:
            wide = line.period * _repeats(line.period, min(wanted, line.extent), width)
            walk = Walk(task, (line._replace(period=wide), *outer), width)
            yield Window(walk, line._replace(extent=wide), 1, unit)
        if outer and outer[0].continues(line) and 0 < max(line.extent, line.period) <= most:
            across = outer[0]
            runs = min(_repeats(line.extent, wanted, width), across.period)
            both = Axis(across.extent * line.extent, across.period * line.extent, 0, line.strides, 0)
            walk = Walk(task, (both, *outer[1:]), width, runs * line.extent)
            yield Window(walk, line, runs, across)


def _even_share(total: int, most: int, multiple: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)


def _repeats(length: int, wanted: int, width: int) -> int:
    """How many runs of `length` come near `wanted` positions, in whole vectors if a block can."""
    step = width // math.gcd(length, width)
    if step * length > _MOST_THREADS * width // 2:
        step = 1
    return max(wanted // length // step, 1) * step
