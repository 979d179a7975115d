"""Steps for the `array-api` backend, which sweeps over the arrays block by block.

A block is folded one axis at a time, so every temporary is at most a block. Times are those of
NumPy 2.4 in float32, on one core of an AMD EPYC with 512 KB of L2 cache.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._layout import Shape
from .._problem import Fold, Spread
from . import xla
from .blocks import Blocking, cut_into_blocks
from .modes import ceil_div
from .plan import Clear, Step, Summary

CACHED_BLOCK = 2**18
"""Elements in a block that is passed over more than once, and so should stay in the cache. With a
quarter as many, the calls for each block make short rows 1.4 times as slow."""

STREAMED_BLOCKS = (2**24, 2**22, 2**20)
"""Elements in a block that is read once, by its first sum. The largest that fits is the fastest."""

MOST_PARTIAL_SUMS = 2**15
"""What that sum may leave. It passes over them once for each term, so they must stay in L2."""

DEVICE_BLOCK = 2**24
"""Elements in a block on an accelerator: enough to hide a launch, and too few to fill the 25 axes
that PyTorch's CUDA kernels can index."""

MOST_TERMS = 128
"""Terms that may be added one after another. On uniform data 128 give a relative error of 1.6e-7,
which grows with the square root of the count. Longer rows are summed pairwise."""

WIDE_RUN = 1024
"""Tiles whose runs are this long sum faster as a product with ones: 0.25 ns against 0.37 ns."""

MOST_SLICES = 7
"""Rows up to this long are faster to add column by column: 1.0 ns an element, against 1.7 ns for
summing rows of 5 and 1.0 ns for rows of 9."""

SHORT_ROW = 32
"""Broadcasting along a shorter row than this takes longer than reading the row from the cache."""

# The cost of a sum, in nanoseconds.
CALL_COST = 4000
ELEMENT_COST = 0.3
RUN_COST = 7
"""For each run of neighbouring elements, on which the library's inner loop starts afresh."""
LEFTOVER_COST = 1.5
"""For each element that a sum leaves: it is written, then read again, often in short runs."""


class Sum(NamedTuple):
    """Adds up the tiles along one axis of a block. The last tile may be ragged."""

    axis: int
    period: int
    """A multiple of the problem's. Later sums take it the rest of the way."""
    terms: int
    method: Literal["slices", "in turn", "wide", "pairwise"]


class Sweep(NamedTuple):
    """For each window of the result: `sums` fold each of its blocks, and their total is stored."""

    blocking: Blocking
    sums: tuple[Sum, ...]
    bytes_moved: int

    def summary(self) -> Summary:
        sums = (f"{each.terms} terms on axis {each.axis} ({each.method})" for each in self.sums)
        detail = ", then ".join([f"blocks of {self.blocking.block_shape}", *sums])
        return Summary("sweep", detail, self.bytes_moved)


class Stamp(NamedTuple):
    """Each window of the source is tiled to a `pattern`, which serves for all of its blocks."""

    blocking: Blocking
    pattern: Shape
    """Broadcasts to a block."""


def plan_fold(problem: Fold) -> tuple[Step, ...]:
    if problem.grad.device == "xla":
        return xla.plan_fold(problem)
    tiling = problem.tiling
    steps: list[Step] = []
    if not problem.accumulate and any(map(int.__lt__, tiling.extents, tiling.periods)):
        steps.append(Clear(problem.out.nbytes))
    if problem.grad.size:
        steps.append(_plan_sweep(problem))
    return tuple(steps)


def plan_stamps(problem: Spread) -> tuple[Stamp, ...]:
    """One, unless the result is empty or XLA lays out the work."""
    if problem.out.size == 0 or problem.out.device == "xla":
        return ()
    big = [problem.out, problem.x] if problem.x else [problem.out]
    limit = CACHED_BLOCK if problem.out.device == "cpu" else DEVICE_BLOCK
    blocking = cut_into_blocks(problem.tiling, problem.src, big, limit)
    pattern = [1 if cut.period == 1 else cut.length for cut in blocking.cuts]
    is_reused = any(cut.extent > max(cut.length, cut.period) for cut in blocking.cuts)
    if is_reused and blocking.block_shape[-1] < SHORT_ROW:
        pattern[-1] = blocking.block_shape[-1]
    return (Stamp(blocking, tuple(pattern)),)


def _plan_sweep(problem: Fold) -> Sweep:
    inputs = [problem.grad, problem.weight] if problem.weight else [problem.grad]
    bytes_moved = sum(each.nbytes for each in inputs)
    bytes_moved += problem.out.nbytes * (2 if problem.accumulate else 1)

    def sweep(limit: int) -> Sweep:
        blocking = cut_into_blocks(problem.tiling, problem.out, inputs, limit)
        return Sweep(
            blocking, tuple(_sums(blocking, pairwise=problem.grad.device == "cpu")), bytes_moved
        )

    if problem.grad.device != "cpu":
        return sweep(DEVICE_BLOCK)
    if not problem.weight and problem.grad.dtype == problem.accumulator:
        for streamed in map(sweep, STREAMED_BLOCKS):
            terms = streamed.sums[0].terms if streamed.sums else 1
            if math.prod(streamed.blocking.block_shape) <= terms * MOST_PARTIAL_SUMS:
                return streamed
    return sweep(CACHED_BLOCK)


def _sums(blocking: Blocking, pairwise: bool) -> Iterator[Sum]:
    """Takes the cheapest sum again and again, until a block has shrunk to its window.

    `pairwise` is whether the library sums a long row that way, which CuPy does not.
    """
    shape, goal = list(blocking.block_shape), blocking.window_shape
    while candidates := list(_candidates(shape, goal, pairwise)):
        cheapest = min(candidates, key=lambda each: _cost(each, shape, goal))
        shape[cheapest.axis] = cheapest.period
        yield cheapest


def _candidates(shape: list[int], goal: Shape, pairwise: bool) -> Iterator[Sum]:
    """The accurate sums. Widening a period makes runs longer and terms fewer."""
    for axis, (extent, period) in enumerate(zip(shape, goal)):
        while period < extent:
            terms = ceil_div(extent, period)
            run = period * math.prod(shape[axis + 1 :])
            is_row = run == 1
            if terms <= (MOST_SLICES if is_row else 2):
                yield Sum(axis, period, terms, "slices")
            elif terms <= MOST_TERMS:
                yield Sum(axis, period, terms, "wide" if run >= WIDE_RUN else "in turn")
            elif is_row and pairwise:
                yield Sum(axis, period, terms, "pairwise")
            period *= 2


def _cost(step: Sum, shape: list[int], goal: Shape) -> float:
    size = math.prod(shape)
    run = step.period * math.prod(shape[step.axis + 1 :])
    if run == 1:
        run = max(step.terms, MOST_SLICES)
    left = size // shape[step.axis] * step.period
    calls = 1 if step.period == goal[step.axis] else 2
    return calls * CALL_COST + size * (ELEMENT_COST + RUN_COST / run) + left * LEFTOVER_COST
