"""Estimates a launch's time from its geometry, to choose between launches without running any."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from ..gpu import Gpu
from ..modes import ceil_div
from .launch import WARP, Access, Launch
from .walk import MOST_TERMS_PER_THREAD, Walk

SECTOR, CACHE_LINE = 32, 128

_MOST_SPLITS = 65535
"""CUDA's limit on a grid's second axis."""

Pattern = Iterable[tuple[float, int]]
"""Where a warp's threads point: counts and strides in bytes, the fastest-changing first."""


class Work(NamedTuple):
    """What a launch does. From `rounds` on, the figures are those of one thread and its warp."""

    walk: Walk
    blocks: int
    threads: int
    bytes_written: int
    rounds: int
    """Batches of loads, each waiting for the one before."""
    batch: int
    """Vectors in a batch, empty places included."""
    overhead: float
    """Instructions besides loading and adding."""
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
    walk = work.walk
    item = walk.width * walk.run * walk.task.big[0].dtype.size
    loads = work.rounds * work.batch
    warps = work.blocks * work.threads / WARP
    busiest = ceil_div(work.blocks, gpu.multiprocessors) * work.threads / WARP
    waves = max(1.0, busiest / 40)
    instructions = loads * load_instructions(walk) + work.overhead
    limits = (
        (walk.task.bytes_read + work.bytes_written) / (0.93 * gpu.bandwidth),
        waves * (0.55 * work.rounds + 0.02 * work.serial_steps),
        busiest * instructions / 2.5 / gpu.clock,
        busiest * loads * load_requests(walk) * touched(work.reads, item, CACHE_LINE) / 1.5 / gpu.clock,
        warps * work.sectors_written / 60 / gpu.clock,
    )
    return 0.9 + instructions * 2 / gpu.clock / work.rounds + float(sum(limit**2.5 for limit in limits) ** (1 / 2.5))


def touched(pattern: Pattern, item_bytes: int, grain: int) -> float:
    """About how many `grain`-byte pieces of memory a warp touches at once."""
    threads, parts = float(WARP), []
    for count, stride in pattern:
        if count > 1 and threads > 1:
            parts.append((abs(stride), min(count, threads)))
            threads /= parts[-1][1]
    pieces, length = 1.0, float(item_bytes)
    for stride, count in sorted(parts):
        if stride <= max(length, grain):
            length += (count - 1) * stride
        else:
            pieces *= count
    return pieces * max(1.0, length / grain)


def load_instructions(walk: Walk) -> float:
    """To load one vector of terms and add it, as counted in the disassembly."""
    total = 3.0 + walk.width * walk.masks + 4 * (not walk.whole)
    for operand, access in zip(walk.task.big, walk.access):
        size = operand.dtype.size
        shifting = 16 if size < 4 else 11
        total += {Access.SHIFTED: shifting, Access.STRIDED: 4 * walk.width}.get(access, 3 * walk.run)
        total += walk.width * walk.run * (2 if size < 4 else size / 4)
    return total


def load_requests(walk: Walk) -> int:
    """Memory instructions for one vector of terms."""
    per_access = {Access.SHIFTED: 3, Access.STRIDED: walk.width}
    return sum(per_access.get(access, walk.run) for access in walk.access)


def split_counts(blocks: int, threads: int, sweeps: int, length: int, gpu: Gpu) -> Iterator[int]:
    """Numbers of parts that fill the GPU to some depth, and keep each thread's sum short.

    Unsplit, a thread would make `sweeps` sweeps of `length` loads.
    """
    least = min(ceil_div(sweeps * length, MOST_TERMS_PER_THREAD), _MOST_SPLITS)
    resident = gpu.multiprocessors * gpu.threads_per_multiprocessor
    counts = {least}
    for fill in (0.125, 0.25, 0.5, 2, 4):
        most = min(int(fill * resident) // (blocks * threads), sweeps)
        counts.add(ceil_div(sweeps, ceil_div(sweeps, max(most, 1))))
    return (count for count in sorted(counts) if max(least, 2) <= count <= _MOST_SPLITS)
