"""Estimates a launch's time from its geometry, to choose between launches without running any."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from ..gpu import Gpu
from ..modes import ceil_div
from .launch import WARP, Access, Launch
from .walk import MOST_TERMS_PER_THREAD, Walk

SECTOR, CACHE_LINE = 32, 128

Pattern = Iterable[tuple[int, int]]
"""Where a warp's threads point: counts and strides in bytes, the fastest-changing first."""


class Work(NamedTuple):
    """What a launch does. All but the first three fields are for one thread or warp."""

    blocks: int
    threads: int
    bytes_moved: int
    rounds: int
    """Batches of loads, each waiting for the one before."""
    loads: float
    """Vectors, or their places in a batch."""
    instructions: float
    lines_per_load: float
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
    warps = work.blocks * work.threads / WARP
    busiest = ceil_div(work.blocks, gpu.multiprocessors) * work.threads / WARP
    waves = max(1.0, busiest / 40)
    limits = (
        work.bytes_moved / (0.93 * gpu.bandwidth),
        waves * (0.55 * work.rounds + 0.02 * work.serial_steps),
        busiest * work.instructions / 3.0 / gpu.clock,
        busiest * work.loads * work.lines_per_load / gpu.clock,
        warps * work.sectors_written / 60 / gpu.clock,
    )
    return 1.2 + float(sum(limit**3 for limit in limits) ** (1 / 3))


def touched(pattern: Pattern, item_bytes: int, grain: int) -> float:
    """About how many `grain`-byte pieces of memory a warp touches at once."""
    pieces, length, threads = 1.0, float(item_bytes), float(WARP)
    for count, stride in pattern:
        used = min(count, threads)
        if abs(stride) <= max(length, grain):
            length += (used - 1) * abs(stride)
        else:
            pieces *= used
        threads /= used
    return pieces * max(1.0, length / grain)


def load_instructions(walk: Walk) -> float:
    """To load one vector of terms and add it, once its offset is known."""
    per_access = {Access.ALIGNED: 3, Access.SHIFTED: 16 + walk.width, Access.SAME: 3}
    total = 0.0
    for operand, access in zip(walk.task.big, walk.access):
        total += per_access.get(access, 4 * walk.width)
        total += walk.width * (2 if operand.dtype.size < 4 else operand.dtype.size / 4)
    return total


def load_requests(walk: Walk) -> int:
    """Memory instructions for one vector of terms."""
    per_access = {Access.SHIFTED: 3, Access.STRIDED: walk.width}
    return sum(per_access.get(access, 1) for access in walk.access)


def split_counts(blocks: int, threads: int, terms_per_thread: int, gpu: Gpu) -> Iterator[int]:
    """Numbers of parts that fill the GPU to some depth, and keep each thread's sum short."""
    least = ceil_div(terms_per_thread, MOST_TERMS_PER_THREAD)
    resident = gpu.multiprocessors * gpu.threads_per_multiprocessor
    counts = {least}
    for fill in (0.25, 0.5, 1, 4):
        counts.add(min(int(fill * resident) // (blocks * threads), terms_per_thread // 2))
    return (count for count in sorted(counts) if max(least, 2) <= count <= 65535)
