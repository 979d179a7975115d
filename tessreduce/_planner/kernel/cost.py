"""Estimates a launch's time from its geometry, to choose between launches without running any."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from ..gpu import Gpu
from ..modes import ceil_div, round_up
from .launch import WARP, Access, Launch
from .walk import MOST_TERMS_PER_THREAD, TileSweep, Walk

SECTOR, CACHE_LINE = 32, 128

_REGISTERS_PER_MULTIPROCESSOR = 65536
_MOST_BLOCKS_PER_MULTIPROCESSOR = 32
_MOST_SPLITS = 65535
"""CUDA's limit on a grid's second axis."""

Pattern = Iterable[tuple[float, int]]
"""Where a warp's threads point: counts and strides in bytes, the fastest-changing first."""


class Causes(NamedTuple):
    """What a launch's time is made of. Most are in microseconds at the GPU's nominal rates."""

    launch: float
    memory: float
    short_bursts: float
    """DRAM serves long contiguous reads best."""
    looping: float
    """Blocks that load once and leave spread themselves over the GPU best."""
    large_blocks: float
    """A multiprocessor with few blocks idles while one finishes."""
    latency: float
    """Waiting for loads, beyond what the memory needs anyway."""
    last_wave: float
    """Rounds made on a part-empty GPU."""
    issue: float
    issue_bound: float
    """Instructions hide behind the memory's time until they take half the issue slots."""
    cache_lines: float
    stores: float
    set_up: float
    first_batch: float
    finish: float
    """The last three are one thread's own, and decide small problems."""


WEIGHTS = Causes(
    launch=0.926,
    memory=1.02,
    short_bursts=0.317,
    looping=0.0299,
    large_blocks=0.033,
    latency=0.396,
    last_wave=0.415,
    issue=0.0797,
    issue_bound=0.225,
    cache_lines=0.302,
    stores=0.483,
    set_up=3.31,
    first_batch=6.97,
    finish=31.4,
)
"""From `python -m bench fit` on an H200."""


class Work(NamedTuple):
    """What a launch does. From `rounds` on, the figures are those of one thread and its warp."""

    walk: Walk
    blocks: int
    threads: int
    bytes_written: int
    burst: float
    """Contiguous bytes that a block reads at one time."""
    rounds: int
    """Batches of loads, each waiting for the one before."""
    batch: int
    """Vectors in a batch, empty places included."""
    sums: int
    overhead: float
    """Instructions besides loading and adding, as counted in the disassembly."""
    reads: Pattern
    sectors_written: float
    serial_steps: float = 0
    """Dependent shared-memory reads and shuffles after the last load."""


class Scheme(Protocol):
    """One way for one family to run a task."""

    @property
    def splits(self) -> int:
        """How many blocks share an output. Above 1 they leave partial sums for another launch."""

    def work(self) -> Work: ...

    def launch(self) -> Launch: ...


def microseconds(work: Work, gpu: Gpu) -> float:
    return float(sum(map(operator.mul, WEIGHTS, causes(work, gpu))))


def causes(work: Work, gpu: Gpu) -> Causes:
    walk, task = work.walk, work.walk.task
    per_load = _load_instructions(walk)
    loads = work.rounds * work.batch
    lines = touched(work.reads, walk.width * walk.run * task.big[0].dtype.size, CACHE_LINE)

    blocks = ceil_div(work.blocks, gpu.multiprocessors)  # on the busiest multiprocessor
    resident = _resident_blocks(work, gpu)
    waves = max(blocks / resident, 1)
    one_cycle_a_warp = blocks * work.threads / WARP / gpu.clock

    memory = (task.bytes_read + work.bytes_written) / gpu.bandwidth
    overhead = work.overhead + 10 * work.sums * len(task.echo_axes)  # to find an echo's factors
    issue = one_cycle_a_warp * (loads * per_load + overhead)
    return Causes(
        launch=1,
        memory=memory,
        short_bursts=memory / math.sqrt(work.burst),
        looping=memory * (work.rounds > 1),
        large_blocks=memory / resident * (blocks > 1),
        latency=max(0.9 * waves * work.rounds - memory, 0),
        last_wave=(math.ceil(waves) - waves) * work.rounds,
        issue=math.hypot(issue / 3, memory) - memory,
        issue_bound=max(issue / 2 - memory, 0),
        cache_lines=one_cycle_a_warp * loads * _load_requests(walk) * lines,
        stores=work.blocks
        * work.threads
        / WARP
        * work.sectors_written
        / gpu.multiprocessors
        / gpu.clock,
        set_up=overhead / gpu.clock,
        first_batch=work.batch * per_load / gpu.clock,
        finish=waves * work.serial_steps / gpu.clock,
    )


def touched(pattern: Pattern, item_bytes: int, grain: int) -> float:
    """About how many `grain`-byte pieces of memory a warp touches at once."""
    threads, steps = float(WARP), []
    for count, stride in pattern:
        if count > 1 and threads > 1:
            steps.append((abs(stride), min(count, threads)))
            threads /= count
    pieces, length = 1.0, float(item_bytes)
    for stride, count in sorted(steps):
        if stride <= max(length, grain):
            length += (count - 1) * stride
        else:
            pieces *= count
    return pieces * max(1.0, length / grain)


def burst(walk: Walk, positions: Sequence[float], tiles: Sequence[float]) -> float:
    """The contiguous bytes in so many positions of so many tiles of each axis."""
    size = walk.task.big[0].dtype.size
    length = float(size * walk.run)
    for axis, across, deep in zip(walk.axes, positions, tiles):
        stride = axis.stride * size
        if not 0 < stride <= length + SECTOR:
            break
        covered = across if across < axis.covered else min(axis.extent, deep * axis.period)
        length += (covered - 1) * stride
        if covered < axis.extent:
            break
    return length


def shared_out(threads: float, counts: Iterable[float]) -> list[float]:
    """How many of each digit's values so many consecutive threads take, fastest digit first."""
    taken = []
    for count in counts:
        taken.append(max(min(count, threads), 1))
        threads /= taken[-1]
    return taken


def tiles_at_once(tiles: TileSweep, lanes: int, splits: int) -> Sequence[float]:
    """How many neighbouring tiles of each axis a block reads at one time."""
    if splits == 1 and lanes >= tiles.total:
        return [axis.tiles for axis in tiles.walk.axes]
    return shared_out(lanes, tiles.counts)


def split_counts(split: bool, threads: int, tiles: TileSweep, lanes: int, gpu: Gpu) -> list[int]:
    """Into how many parts a launch of `threads` might be split: 1, or with `split` more.

    Parts keep each thread's sum short, and fill the GPU in one wave. Registers allow about half of
    its threads, and a part-full second wave costs more than an emptier first.
    """
    sweeps = ceil_div(tiles.total, lanes)
    least = min(ceil_div(sweeps * tiles.sweep.length, MOST_TERMS_PER_THREAD), _MOST_SPLITS)
    if not split:
        return [1] if least == 1 else []
    most = gpu.multiprocessors * gpu.threads_per_multiprocessor
    counts = {evenly(sweeps, max(most // share // threads, 1)) for share in (8, 4, 2)}
    return sorted(count for count in counts | {least} if count >= max(least, 2))


def evenly(items: int, workers: int) -> int:
    """The fewest workers that finish as soon as `workers` would."""
    return ceil_div(items, ceil_div(items, workers))


def _resident_blocks(work: Work, gpu: Gpu) -> int:
    """How many fit one multiprocessor, going by the registers that NVRTC is seen to use."""
    sums = work.sums * ceil_div(work.walk.task.sum.size, 4)
    registers = min(round_up(20 + work.batch * work.walk.registers + sums, 8), 64)
    threads = min(gpu.threads_per_multiprocessor, _REGISTERS_PER_MULTIPROCESSOR // registers)
    return min(max(threads // work.threads, 1), _MOST_BLOCKS_PER_MULTIPROCESSOR)


def _load_instructions(walk: Walk) -> float:
    """To load one vector of terms and add it."""
    total = 3.0 + walk.width * walk.masks + 4 * (not walk.whole)
    for operand, access in zip(walk.task.big, walk.access):
        narrow = operand.dtype.size < 4
        unaligned = {Access.SHIFTED: 16 if narrow else 11, Access.STRIDED: 4 * walk.width}
        total += unaligned.get(access, 3 * walk.run)
        total += walk.width * walk.run * (2 if narrow else operand.dtype.size / 4)
    return total


def _load_requests(walk: Walk) -> int:
    """Memory instructions for one vector of terms."""
    unaligned = {Access.SHIFTED: 3, Access.STRIDED: walk.width}
    return sum(unaligned.get(access, walk.run) for access in walk.access)
