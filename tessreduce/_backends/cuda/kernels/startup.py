"""Parameters for `startup.cuh`. Times are an H200's."""

from ...._core.layout import VECTOR_BYTES, ceil_div, round_up
from ..params import Struct
from .indices import end_of
from .problem import KernelProblem

_PREFETCH_BYTES = 2**21
"""About what memory delivers while threads find their first addresses. It saves 0.3 us at any size.
Prefetching all of a 10 MB input costs 1 us instead."""

_PREFETCHING_BLOCKS = 512
_CACHE_LINE = 128

_LEAST_DENSITY = 0.6
"""Of an input that is worth prefetching, gaps and all."""

_MOST_SCRATCH_TO_START_EARLY = 2**14
"""A dependent launch of a few blocks then adds 0.7 us to a graph's replay, not 1.5. More blocks
would crowd onto whichever multiprocessor has room first, and add up to 4 us."""


def startup_struct(problem: KernelProblem, blocks: int, partials: int) -> Struct:
    first, stop = _prefetched(problem)
    share = round_up(ceil_div(stop - first, min(blocks, _PREFETCHING_BLOCKS)), _CACHE_LINE)
    is_small = problem.bytes_written * partials <= _MOST_SCRATCH_TO_START_EARLY
    return Struct(
        first=first,
        stop=stop,
        share=share,
        blocks=share and ceil_div(stop - first, share),
        launches_dependent=problem.precedes_region or (problem.writes_partials and is_small),
    )


def _prefetched(problem: KernelProblem) -> tuple[int, int]:
    """Whole vectors, in bytes from the gradient's address."""
    grad, size = problem.big[0], problem.big[0].dtype.size
    first, length = grad.start * size, end_of(problem.axes, 0) * size
    is_sparse = problem.stored_bytes(0) < _LEAST_DENSITY * length
    is_empty = problem.axes[-1].extent == 0
    overflows_index = abs(first) >= 2**30
    if problem.pass_index or is_sparse or is_empty or overflows_index:
        return 0, 0
    skipped = -(grad.misalignment + first) % VECTOR_BYTES
    length = min(max(length - skipped, 0), _PREFETCH_BYTES)
    return first + skipped, first + skipped + length - length % VECTOR_BYTES
