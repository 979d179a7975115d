"""Geometry for `_kernels/columns.cu`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..gpu import Gpu
from ..modes import Axis, ceil_div, round_up, unit_axis
from . import cost
from .launch import WARP, Divisor, Launch
from .task import Task
from .walk import MOST_TERMS_PER_THREAD, Slots, Walk, log2, out_struct, outer_slots

_MOST_THREADS = 1024
_BLOCK_THREADS = (256, 512, 1024)
_WINDOW_VECTORS = (4, 8, 32, 128, 256)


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


class Columns(NamedTuple):
    window: Window
    lanes: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return round_up(self.window.vectors * self.lanes, WARP)

    @property
    def blocks(self) -> int:
        return math.prod(slots.count for slots in self.window.slots)

    @property
    def unroll(self) -> int:
        return min(self.window.walk.loads_in_flight, 8)

    @property
    def outputs(self) -> int:
        """Of a block."""
        return self.window.runs * self.window.run.period

    @property
    def terms_per_output(self) -> int:
        """In shared memory."""
        return self.lanes * self.window.run.tiles

    @property
    def team_bits(self) -> int:
        """As many threads share an output as the block has to spare."""
        spare = max(self.threads // self.outputs, 1)
        return min(spare.bit_length() - 1, log2(self.terms_per_output), log2(WARP))

    def work(self) -> cost.Work:
        window = self.window
        walk, task = window.walk, window.walk.task
        size = task.big[0].dtype.size
        rounds = ceil_div(walk.terms, self.lanes * self.splits * self.unroll)
        loads = rounds * self.unroll
        pattern = [(window.vectors, walk.width * task.line.stride * size)]
        pattern += [(axis.tiles, axis.period * axis.stride * size) for axis in walk.axes]
        team = 1 << self.team_bits
        passes = ceil_div(self.outputs * team, self.threads)
        reads = ceil_div(self.terms_per_output, team)
        outputs = [(team, 0)]
        outputs += [(a.period, a.small_stride * task.out.dtype.size) for a in (window.run, window.across)]
        busy = min(1.0, self.outputs * team / self.threads)
        return cost.Work(
            self.blocks * self.splits,
            self.threads,
            task.bytes_read + task.bytes_written * self.splits,
            rounds,
            loads * cost.load_requests(walk),
            loads * (cost.load_instructions(walk) + 7 * walk.rank)
            + 8 * walk.rank + 50 + 3 * walk.width
            + passes * (30 + 5 * self.team_bits + 14 * reads * busy),
            cost.touched(pattern, walk.width * size, cost.CACHE_LINE),
            passes * busy * cost.touched(outputs, task.out.dtype.size, cost.SECTOR),
            4 + passes * (2 + reads + self.team_bits),
        )

    def launch(self) -> Launch:
        window = self.window
        walk = window.walk
        lane_pitch = window.vectors | (window.vectors > 2)
        element_pitch = lane_pitch * self.lanes | 1
        return walk.launch(
            "columns",
            slots=window.slots,
            line_out=window.across,
            grid=(self.blocks, self.splits),
            threads=self.threads,
            shared_bytes=element_pitch * walk.width * walk.task.sum.size,
            fields=(
                Divisor(window.vectors),
                Divisor(self.lanes),
                lane_pitch,
                element_pitch,
                window.run.extent,
                window.runs,
                Divisor(window.run.period),
                out_struct(window.run),
                self.terms_per_output,
                self.team_bits,
            ),
            settings={"UNROLL": self.unroll},
            detail=f"windows of {window.positions:,}, {self.lanes} threads deep",
        )


def schemes(task: Task, gpu: Gpu, split: bool) -> Iterator[Columns]:
    for window in dict.fromkeys(_windows(task)):
        terms = window.walk.terms
        depths = (min(threads // window.vectors, ceil_div(terms, 4)) for threads in _BLOCK_THREADS)
        for lanes in sorted(set(depths) - {0}):
            columns, each = Columns(window, lanes), ceil_div(terms, lanes)
            if split:
                for splits in cost.split_counts(columns.blocks, columns.threads, each, gpu):
                    yield columns._replace(splits=splits)
            elif each <= MOST_TERMS_PER_THREAD:
                yield columns


def _windows(task: Task) -> Iterator[Window]:
    line, *outer = task.axes
    width, unit = task.width, unit_axis(len(task.big))
    most = _MOST_THREADS * width
    for vectors in _WINDOW_VECTORS:
        wanted = vectors * width
        if line.period >= wanted // 2:
            runs = _even_share(line.period, wanted, width)
            yield Window(Walk.over(task, task.axes, width), unit, runs, line)
        if line.period < line.extent and line.period <= most:
            wide = line.period * _repeats(line.period, min(wanted, line.extent), width)
            walk = Walk.over(task, (line._replace(period=wide), *outer), width)
            yield Window(walk, line._replace(extent=wide), 1, unit)
        if outer and outer[0].continues(line) and 0 < line.extent <= most:
            across = outer[0]
            runs = min(_repeats(line.extent, wanted, width), across.period)
            both = Axis(across.extent * line.extent, across.period * line.extent, 0, line.strides, 0)
            walk = Walk.over(task, (both, *outer[1:]), width, runs * line.extent)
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
