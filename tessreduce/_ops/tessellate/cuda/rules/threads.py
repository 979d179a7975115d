"""How many threads and blocks share a window."""

import math
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, next_power_of_two, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch

from ..kernels import columns, rows
from ..kernels.reduce import MOST_BLOCKS, MOST_THREADS, UNSPLIT, WARP, Split
from ..kernels.window import Kind, TileLoop, evenly, spread_over
from .window_choice import has_short_period

# How many threads.
THREADS = 256  # Of a block that leaves partial sums. 128 or 512: +1%.
LEAST_THREADS = 128  # Of a window of columns, and of a block in a cluster. 64 or 256: +2%.
SHARE = 1 / 2  # Of the GPU's threads, for a launch to fill: what registers allow. 0.2: +10%.
WAVES = 8  # Of a launch that can't fit one, so the last counts little. 1: up to +20% on 2.7 GB.
LANE_BYTES = 64  # Of a row for each lane, so that neighbours read together. 32: +8%. 128: +14%.
BURST_BYTES = 128  # What the lanes of a short period read together. 50: +19%.
ROW_STEPS = 4  # A row takes up to a warp of lanes to end in so many steps.
LONG_ROW_STEPS = 16  # And up to a block to end in so many. No limit: +14% on 2.7 GB.
FULL_STEP = 0.6  # A row that fills its lanes this well takes one step. 0.97: +2%.

# Whether blocks share their outputs.
SATURATING = 0.72  # Blocks for each multiprocessor that keep memory busy. 0.5: +5%. 1: +2%.
UNSPLIT_STEPS = 420  # One block does so many sooner than a cluster. 200: +2%. 800: +3%.
SECOND_LAUNCH_US = 1.1  # What one costs. 0.6: +4%. 2: +6%.
CLUSTER_US = 14  # Past this size a cluster's uneven spread costs more than that. 4: +3%. 25: +2%.
PAIRS_US = 60  # The same for clusters of two, which spread evenly. 14: +2%.
CLUSTER_SHARE = 0.28  # As SHARE. With more, clusters wait for room. 0.2: +7%. 0.7: +3%.
CLUSTER_ROOM = 0.8  # Of the multiprocessors, what clusters cover without sharing one. 0.86: +4%.
CLUSTER_BLOCKS = 2  # For each multiprocessor, where those are too few. 1.5: +2%.
WIDE_CLUSTERS = 0.055  # For each multiprocessor, the most to get 16 blocks. 0.02: +9%. 0.08: +6%.
UNALIGNED_COST = 2  # Cut vectors and scalars need so many times the blocks. 1: +7%. 4: +4%.

# Limits.
MOST_TERMS_PER_THREAD = 1024  # Keeps the error of a float32 running sum near 3e-7.
PORTABLE_CLUSTER, WIDE_CLUSTER = 8, 16  # CUDA's, and that of sm_90.
MOST_CLUSTER_BYTES = 8192  # Of all the sums in a cluster, which fit 48 KB beside any window.


class Team(NamedTuple):
    """So many lanes in each block that has a share of a window."""

    lanes: int
    split: Split = UNSPLIT

    def launch(self, loop: TileLoop) -> Launch:
        if loop.window.kernel == "columns":
            return columns.launch(loop, *self)
        if self.split.clustered:
            loop = spread_over(loop, self.lanes * self.split.blocks)
        return rows.launch(loop, *self)


def for_one_launch(loop: TileLoop, gpu: Gpu, us: float) -> Team | None:
    """None if too few blocks would lose more than a second launch costs, or sum inaccurately."""
    window, saturating = loop.window, SATURATING * gpu.multiprocessors
    needed = saturating * us / (us + SECOND_LAUNCH_US)
    is_deep = loop.steps * window.vectors > UNSPLIT_STEPS and window.kind is not Kind.VECTOR
    team = None
    if is_deep and window.count < saturating and gpu.has_clusters:
        team = _cluster(loop, gpu, us, needed)
    if not team and (window.count >= needed or not is_deep):
        threads = max(SHARE * gpu.threads / window.count, _least_threads(loop))
        team = Team(_lanes(loop, power_of_two(threads)))
    return team if team and team.split.blocks >= _least_blocks(loop, team.lanes) else None


def for_partials(loop: TileLoop, gpu: Gpu, most: int) -> Team:
    """One that fills the GPU, with at most so many blocks to a window."""
    lanes = _lanes(loop, THREADS)
    blocks = _blocks_to_fill(loop, lanes, SHARE * gpu.threads, most)
    if blocks < (least := _least_blocks(loop, lanes)):
        blocks = max(_blocks_to_fill(loop, lanes, WAVES * SHARE * gpu.threads, most), least)
    return Team(lanes, Split(min(blocks, most)))


def whole_block(loop: TileLoop) -> Team:
    return Team(_lanes(loop, MOST_THREADS))


def _cluster(loop: TileLoop, gpu: Gpu, us: float, needed: float) -> Team | None:
    """None unless the sums fit, the launch has the `needed` blocks, and the input is small."""
    problem, window = loop.loader.problem, loop.window
    worthwhile = loop.steps * window.vectors / LEAST_THREADS
    room = MOST_CLUSTER_BYTES // (window.outputs * problem.sum_bytes)
    is_few = window.count <= WIDE_CLUSTERS * gpu.multiprocessors
    most = WIDE_CLUSTER if is_few and min(worthwhile, room) >= WIDE_CLUSTER else PORTABLE_CLUSTER
    is_slow = window.width < problem.width if window.kind is Kind.SCALARS else not loop.loader.whole
    needed *= UNALIGNED_COST if is_slow else 1
    if room < most or window.count * most < needed or problem.is_long:
        return None
    apart, together = (
        max(int(min(each * gpu.multiprocessors / window.count, worthwhile, most)), 2)
        for each in (CLUSTER_ROOM, CLUSTER_BLOCKS)
    )
    blocks = apart if needed <= apart * window.count <= gpu.multiprocessors else together
    pairs_fill = blocks == 2 and SATURATING <= 2 * window.count / gpu.multiprocessors <= 1
    if us > (PAIRS_US if pairs_fill and len(problem.big) == 1 else CLUSTER_US):
        return None
    threads = max(CLUSTER_SHARE * gpu.threads / (window.count * blocks), LEAST_THREADS)
    own = loop._replace(steps=ceil_div(loop.steps, blocks))
    return Team(_lanes(own, int(threads)), Split(blocks, clustered=True))


def _least_threads(loop: TileLoop) -> float:
    """Of a window: enough to read neighbouring elements together, and to end in few steps."""
    problem, kind = loop.loader.problem, loop.window.kind
    if loop.window.kernel == "columns":
        return LEAST_THREADS
    size = problem.big[0].dtype.size
    if kind is Kind.VECTOR and has_short_period(problem):
        return max(BURST_BYTES / (problem.inner.period * size), 1)
    if kind is Kind.VECTOR:
        return max(loop.steps / 2, 1)
    one_step, each = next_power_of_two(loop.steps), loop.unroll.loads * loop.window.width
    each = each if problem.src and kind is Kind.ROW else max(each, LANE_BYTES // size)
    if kind is Kind.ROW and loop.unroll.axis:
        each = problem.width  # A step then reads one vector of the row. With more: up to +200%.
    # Lanes are later rounded down to a power of two. The root makes that the nearest one.
    along_row = ceil_div(problem.inner.tiles, each) * math.sqrt(2)
    lanes = min(max(along_row, loop.steps / ROW_STEPS), WARP)
    if kind is Kind.ROW and loop.steps >= FULL_STEP * one_step and WARP <= one_step <= THREADS:
        lanes = one_step
    lanes = max(lanes, min(loop.steps / LONG_ROW_STEPS, THREADS))
    return max(lanes, next_power_of_two(_least_blocks(loop, 1)))


def _lanes(loop: TileLoop, threads: int) -> int:
    """The lanes of a window with about so many threads, less those that would save no step."""
    lanes = max(min(threads, MOST_THREADS) // loop.window.vectors, 1)
    if loop.window.kernel == "columns":
        return evenly(loop.steps, lanes)
    fits_grid = power_of_two(MOST_BLOCKS * rows.LEAST_THREADS / loop.window.count)
    most = WARP if loop.window.kind is Kind.VECTOR else MOST_THREADS
    return min(power_of_two(lanes), next_power_of_two(loop.steps), fits_grid, most)


def _blocks_to_fill(loop: TileLoop, lanes: int, threads: float, most: int) -> int:
    """How many blocks to a window take about so many threads in all."""
    wanted = int(threads) // (loop.window.count * round_up(lanes * loop.window.vectors, WARP))
    return evenly(ceil_div(loop.steps, lanes), min(max(wanted, 1), most))


def _least_blocks(loop: TileLoop, lanes: int) -> int:
    """The fewest blocks for each window that keep a thread's running sum short."""
    return ceil_div(ceil_div(loop.steps, lanes) * loop.unroll.loads, MOST_TERMS_PER_THREAD)
