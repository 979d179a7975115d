"""Estimates a launch's time from its geometry, to choose between launches without running any."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from ..._layout import VECTOR_BYTES
from ..gpu import Gpu
from ..modes import ceil_div, round_up
from .launch import WARP, Access, Launch
from .split import WHOLE, Split
from .walk import TileSweep, Walk

SECTOR, CACHE_LINE = 32, 128

_REGISTERS_PER_MULTIPROCESSOR = 65536
_MOST_BLOCKS_PER_MULTIPROCESSOR = 32
_BYTES_IN_FLIGHT = 2**16
"""On each multiprocessor: enough to keep the memory busy."""

Pattern = Iterable[tuple[float, int]]
"""Where a warp's threads point: counts and strides in bytes, the fastest-changing first."""


class Causes(NamedTuple):
    """What a launch's time is made of. Most are in microseconds at the GPU's nominal rates."""

    launch: float
    memory: float
    short_bursts: float
    """DRAM serves long contiguous reads best."""
    single_lines: float
    """And one cache line here and there worst."""
    narrow_loads: float
    queueing: float
    """Loads in flight beyond what covers the memory's latency only wait for each other."""
    looping: float
    """The more that looping blocks keep in flight, the less evenly memory serves them."""
    large_blocks: float
    """A block does not finish before its slowest warp."""
    latency: float
    """Waiting for loads, beyond what the memory needs anyway."""
    last_wave: float
    """Blocks that run on a part-empty GPU."""
    issue_bound: float
    """Instructions hide behind the memory's time until they take half the issue slots."""
    cache_lines: float
    stores: float
    cluster: float
    cluster_messages: float
    set_up: float
    cut_vectors: float
    first_lines: float
    finish: float
    """The last four are one warp's own, and decide small problems."""


WEIGHTS = Causes(
    launch=1.06,
    memory=0.955,
    short_bursts=0.403,
    single_lines=0.0385,
    narrow_loads=0.0518,
    queueing=0.425,
    looping=0.0256,
    large_blocks=0.223,
    latency=0.256,
    last_wave=0.131,
    issue_bound=0.281,
    cache_lines=0.22,
    stores=3.29,
    cluster=0.364,
    cluster_messages=1.28,
    set_up=4.02,
    cut_vectors=0.226,
    first_lines=13.0,
    finish=38.9,
)
"""From `python -m bench fit` on an H200."""


class Work(NamedTuple):
    """What a launch does. From `rounds` on, the figures are those of one thread and its warp."""

    walk: Walk
    blocks: int
    """Before the split."""
    threads: int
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
    split: Split = WHOLE


class Scheme(Protocol):
    """One way for one family to run a task."""

    @property
    def split(self) -> Split: ...

    def work(self) -> Work: ...

    def launch(self) -> Launch: ...


def microseconds(work: Work, gpu: Gpu) -> float:
    return float(sum(map(operator.mul, WEIGHTS, causes(work, gpu))))


def causes(work: Work, gpu: Gpu) -> Causes:
    walk, task, split = work.walk, work.walk.task, work.split
    item_bytes = walk.width * walk.run * task.big[0].dtype.size
    batch_instructions = work.batch * _load_instructions(walk)
    batch_lines = work.batch * _load_requests(walk) * touched(work.reads, item_bytes, CACHE_LINE)
    overhead = work.overhead + 10 * work.sums * len(task.echo_axes)  # to find an echo's factors

    blocks = ceil_div(work.blocks * split.blocks, gpu.multiprocessors)  # on the busiest one
    resident = _resident_blocks(work, gpu)
    waves = max(blocks / resident, 1)
    threads_at_once = min(work.blocks * split.blocks / gpu.multiprocessors, resident) * work.threads
    in_flight = threads_at_once * work.batch * item_bytes / _BYTES_IN_FLIGHT
    one_cycle_a_warp = blocks * work.threads / WARP / gpu.clock
    issue = one_cycle_a_warp * (work.rounds * batch_instructions + overhead)
    storing_warps = work.blocks * split.parts * work.threads / WARP / gpu.multiprocessors
    block_outputs = task.bytes_written / task.out.dtype.size / work.blocks
    memory = (task.bytes_read + task.bytes_written * split.parts) / gpu.bandwidth
    return Causes(
        launch=1,
        memory=memory,
        short_bursts=memory / math.sqrt(work.burst),
        single_lines=memory * (work.burst < 2 * CACHE_LINE),
        narrow_loads=memory * (item_bytes < VECTOR_BYTES),
        queueing=max(in_flight - 1, 0),
        looping=memory * min(in_flight, 3) * (work.rounds > 1),
        large_blocks=math.sqrt(memory) * work.threads / 1024,
        latency=max(1.2 * waves * work.rounds - memory, 0),
        last_wave=memory / waves * (waves > 1),
        issue_bound=max(issue / 2 - memory, 0),
        cache_lines=one_cycle_a_warp * work.rounds * batch_lines,
        stores=storing_warps * work.sectors_written / gpu.clock,
        cluster=split.clustered,
        cluster_messages=split.clustered * split.blocks * block_outputs / gpu.clock,
        set_up=overhead / gpu.clock,
        cut_vectors=not walk.whole,
        first_lines=batch_lines / gpu.clock,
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
