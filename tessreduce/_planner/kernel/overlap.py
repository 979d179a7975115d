"""Geometry for `_kernels/overlap.cuh`. Times are an H200's."""

from ..._layout import VECTOR_BYTES
from ..modes import ceil_div, round_up
from .split import Split
from .task import Task

_PREFETCH_BYTES = 2**21
"""About what memory delivers while threads find their first addresses. It saves 0.3 us at any size.
Prefetching all of a 10 MB input costs 1 us instead."""

_PREFETCHING_BLOCKS = 512
_CACHE_LINE = 128

_LEAST_DENSITY = 0.6
"""Of an input that is worth prefetching, gaps and all."""

_MOST_SCRATCH_TO_ADMIT_NEXT = 2**14
"""A finishing launch of a few blocks then adds 0.7 us to a graph's replay, not 1.5. More blocks
would crowd onto whichever multiprocessor has room first, and add up to 4 us."""


def overlap_struct(task: Task, blocks: int, split: Split) -> tuple[int, ...]:
    first, stop = _prefetched(task)
    sharers = min(blocks * split.blocks, _PREFETCHING_BLOCKS)
    share = round_up(ceil_div(stop - first, sharers), _CACHE_LINE)
    admits_next = task.leads and task.bytes_written * split.parts <= _MOST_SCRATCH_TO_ADMIT_NEXT
    return first, stop, share, share and ceil_div(stop - first, share), admits_next


def _prefetched(task: Task) -> tuple[int, int]:
    """Whole vectors, in bytes from the gradient's address."""
    grad, size = task.big[0], task.big[0].dtype.size
    first, stop = grad.start * size, task.end(0) * size
    is_sparse = task.stored_bytes(0) < _LEAST_DENSITY * (stop - first)
    overflows_index = abs(first) >= 2**30
    if task.follows or is_sparse or overflows_index or task.nominal_bytes == 0:
        return 0, 0
    first += -(grad.misalignment + first) % VECTOR_BYTES
    length = min(max(stop - first, 0), _PREFETCH_BYTES)
    return first, first + length - length % VECTOR_BYTES
