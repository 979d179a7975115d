"""Plans a reduction: the size of its blocks, and the sums that shrink each one.

A block is summed one axis at a time, so every temporary is at most a block. Times are those of
NumPy 2.4 in float32, on one core of an AMD EPYC with 512 KB of L2 cache.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tessreduce._core.layout import Shape, ceil_div
from tessreduce._core.program import Summary

from ..problems import Reduce
from .blocks import Blocking, cut_into_blocks

STREAMED_BLOCKS = (2**24, 2**22, 2**20)
"""Elements in a block that is read once, by its first sum. The largest that fits is the fastest."""

MOST_PARTIAL_SUMS = 2**15
"""What that sum may leave. It passes over them once for each term, so they must stay in L2."""

MOST_TERMS = 128
"""Terms that may be added one after another. On uniform data 128 give a relative error of 1.6e-7,
which grows with the square root of the count. Longer rows are summed pairwise."""

WIDE_RUN = 1024
"""Tiles whose runs are this long sum faster as a product with ones: 0.25 ns against 0.37 ns."""

MOST_SLICES = 7
"""Rows up to this long are faster to add column by column: 1.0 ns an element, against 1.7 ns for
summing rows of 5 and 1.0 ns for rows of 9."""

# The cost of a sum, in nanoseconds.
CALL_COST = 4000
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


class ReduceStep(NamedTuple):
    """For each window of the result: `sums` shrink its blocks, and their total is stored."""

    blocking: Blocking
    sums: tuple[Sum, ...]
    bytes_moved: int

    def summary(self) -> Summary:
        sums = (f"{each.terms} terms on axis {each.axis} ({each.method})" for each in self.sums)
        detail = ", then ".join([f"blocks of {self.blocking.block_shape}", *sums])
        return Summary("sum", detail, self.bytes_moved)


def plan_reduce(problem: Reduce) -> ReduceStep:
    inputs = [problem.grad, problem.weight] if problem.weight else [problem.grad]
    moved = sum(each.nbytes for each in inputs) + problem.out.nbytes * (1 + problem.accumulate)
    on_cpu = problem.grad.device == "cpu"

    def step(limit: int | None = None) -> ReduceStep:
        blocking = cut_into_blocks(problem.index_map, problem.out, inputs, limit)
        return ReduceStep(blocking, tuple(_sums(blocking, pairwise=on_cpu)), moved)

    if on_cpu and not problem.weight and problem.grad.dtype == problem.accumulator:
        for streamed in map(step, STREAMED_BLOCKS):
            terms = streamed.sums[0].terms if streamed.sums else 1
            if math.prod(streamed.blocking.block_shape) <= terms * MOST_PARTIAL_SUMS:
                return streamed
    return step()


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
    return calls * CALL_COST + size * RUN_COST / run + left * LEFTOVER_COST
