"""Chooses how many threads, and how many blocks, share the terms of a window."""

import math
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, next_power_of_two, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import greatest, least
from tessreduce._runtime.cuda.hardware import MAX_BLOCKS, MAX_THREADS, WARP
from tessreduce._runtime.cuda.launch import Launch

from ..kernels import columns, rows
from ..kernels.reduce import Split
from ..kernels.window import Kind, TileLoop, evenly, spread_over
from .window_choice import has_short_period

PORTABLE_CLUSTER, WIDE_CLUSTER = 8, 16  # CUDA allows the first everywhere, and sm_90 the second.


class ThreadGroup(NamedTuple):
    size: int  # This many threads of each block share every vector of a window.
    split: Split = Split()

    def launch(self, loop: TileLoop) -> Launch:
        if loop.window.kernel == "columns":
            return columns.launch(loop, *self)
        if self.split.clustered:
            loop = spread_over(loop, self.size * self.split.blocks)
        return rows.launch(loop, *self)


def for_one_launch(loop: TileLoop, gpu: Gpu, read_us: float) -> ThreadGroup | None:
    """Return None if so few blocks would be slower than two launches, or sum inaccurately."""
    window, tuning, group = loop.window, loop.tuning, None
    saturating = tuning.saturating_blocks_per_sm * gpu.multiprocessors
    needed = saturating * read_us / (read_us + tuning.second_launch_us)
    is_deep = loop.steps * window.vectors > tuning.unsplit_steps and window.kind is not Kind.VECTOR
    if is_deep and window.count < saturating and gpu.has_clusters:
        group = _cluster(loop, gpu, read_us, needed)
    if not group and (window.count >= needed or not is_deep):
        threads = max(tuning.target_occupancy * gpu.threads / window.count, _min_threads(loop))
        group = ThreadGroup(_group_size(loop, power_of_two(threads)))
    return group if group and group.split.blocks >= _min_blocks(loop, group.size) else None


def for_partial_sums(loop: TileLoop, gpu: Gpu, max_blocks: int) -> ThreadGroup:
    """Return a group that fills the GPU, with at most `max_blocks` for each window."""
    size, occupancy = _group_size(loop, loop.tuning.block_size), loop.tuning.target_occupancy

    def blocks_to_fill(waves: int) -> int:
        threads = loop.window.count * round_up(size * loop.window.vectors, WARP)
        wanted = int(waves * occupancy * gpu.threads) // threads
        return evenly(ceil_div(loop.steps, size), min(max(wanted, 1), max_blocks))

    if (blocks := blocks_to_fill(1)) < (fewest := _min_blocks(loop, size)):
        blocks = max(blocks_to_fill(loop.tuning.waves), fewest)
    return ThreadGroup(size, Split(min(blocks, max_blocks)))


def whole_block(loop: TileLoop) -> ThreadGroup:
    return ThreadGroup(_group_size(loop, MAX_THREADS))


def _cluster(loop: TileLoop, gpu: Gpu, read_us: float, needed: float) -> ThreadGroup | None:
    """Return None unless the sums fit, the input is small and there are `needed` blocks."""
    problem, window, tuning = loop.loader.problem, loop.window, loop.tuning
    useful, sms = loop.steps * window.vectors / tuning.min_block_size, gpu.multiprocessors
    fitting = tuning.max_cluster_bytes // (window.outputs * problem.sum_bytes)
    is_few = window.count <= tuning.wide_clusters_per_sm * sms
    most = WIDE_CLUSTER if is_few and min(useful, fitting) >= WIDE_CLUSTER else PORTABLE_CLUSTER
    is_slow = window.width < problem.width if window.kind is Kind.SCALARS else not loop.loader.whole
    needed *= tuning.unaligned_blocks_factor if is_slow else 1
    if fitting < most or window.count * most < needed or problem.is_long:
        return None
    per_sm = tuning.cluster_sm_fraction, tuning.cluster_blocks_per_sm
    apart, together = (max(int(min(n * sms / window.count, useful, most)), 2) for n in per_sm)
    blocks = apart if needed <= apart * window.count <= sms else together
    is_even = blocks == 2 and tuning.saturating_blocks_per_sm <= 2 * window.count / sms <= 1
    max_us = tuning.max_two_block_us if is_even and len(problem.big) == 1 else tuning.max_cluster_us
    if read_us > max_us:
        return None
    threads = int(tuning.cluster_occupancy * gpu.threads / (window.count * blocks))
    own = loop._replace(steps=ceil_div(loop.steps, blocks))
    size = _group_size(own, max(threads, tuning.min_block_size))
    return ThreadGroup(size, Split(blocks, clustered=True))


def _min_threads(loop: TileLoop) -> float:
    """Return the threads that a window needs for coalesced loads and for few steps."""
    problem, kind, tuning = loop.loader.problem, loop.window.kind, loop.tuning
    if loop.window.kernel == "columns":
        return tuning.min_block_size
    if kind is Kind.VECTOR and has_short_period(problem):
        return max(tuning.burst_bytes / (problem.inner.period * problem.term_bytes), 1)
    if kind is Kind.VECTOR:
        return max(loop.steps / 2, 1)
    one_step, each = next_power_of_two(loop.steps), loop.unroll.loads * loop.window.width
    if not (problem.src and kind is Kind.ROW):
        each = max(each, tuning.row_bytes_per_thread // problem.term_bytes)
    if kind is Kind.ROW and loop.unroll.axis:
        each = problem.width  # A step then reads one vector of the row. With more: up to +200%.
    # The count is later rounded down to a power of two. The root makes that the nearest one.
    along_row = ceil_div(problem.inner.tiles, each) * math.sqrt(2)
    size = least(greatest(along_row, loop.steps / tuning.row_steps), WARP)
    is_full = loop.steps >= tuning.one_step_fill * one_step
    if kind is Kind.ROW and is_full and WARP <= one_step <= tuning.block_size:
        size = one_step
    size = greatest(size, least(loop.steps / tuning.long_row_steps, tuning.block_size))
    return greatest(size, next_power_of_two(_min_blocks(loop, 1)))


def _group_size(loop: TileLoop, threads: int) -> int:
    """Return the size for about `threads` in a window, less any that would save no step."""
    size = max(min(threads, MAX_THREADS) // loop.window.vectors, 1)
    if loop.window.kernel == "columns":
        return evenly(loop.steps, size)
    fits_grid = power_of_two(MAX_BLOCKS * loop.tuning.min_rows_block_size / loop.window.count)
    most = WARP if loop.window.kind is Kind.VECTOR else MAX_THREADS
    return min(power_of_two(size), next_power_of_two(loop.steps), fits_grid, most)


def _min_blocks(loop: TileLoop, size: int) -> int:
    """Return the fewest blocks for each window that keep a thread's running sum short."""
    terms = ceil_div(loop.steps, size) * loop.unroll.loads
    return ceil_div(terms, loop.tuning.max_terms_per_thread)
