"""Parameters for `startup.cuh`. Times are an H200's."""

from .indices import end_of
from .sum_problem import KernelProblem

PREFETCH_BYTES = 2**21
"""About what memory delivers while threads find their first addresses."""

_CACHE_LINE = 128

_LEAST_DENSITY = 0.6
"""Of an input that is worth prefetching, gaps and all."""

_MOST_SCRATCH_TO_START_EARLY = 2**14
"""A dependent launch of a few blocks then adds 0.7 us to a graph's replay, not 1.5. More blocks
would crowd onto whichever multiprocessor has room first, and add up to 4 us."""


def prefetched_lines(problem: KernelProblem) -> int:
    """From the gradient's address on, so none if the terms start elsewhere."""
    length = end_of(problem.axes, 0) * problem.big[0].dtype.size
    is_sparse = problem.stored_bytes(0) < _LEAST_DENSITY * length
    is_empty = problem.axes[-1].extent == 0
    if problem.pass_index or problem.big[0].start or is_sparse or is_empty:
        return 0
    return min(length, PREFETCH_BYTES) // _CACHE_LINE


def launches_dependent(problem: KernelProblem, partials: int) -> bool:
    """Whether the next launch may start early."""
    is_small = problem.bytes_written * partials <= _MOST_SCRATCH_TO_START_EARLY
    return problem.precedes_region or (problem.writes_partials and is_small)
