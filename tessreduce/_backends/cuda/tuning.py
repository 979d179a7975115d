"""Chooses a reduction's kernels and launch settings, by rule.

A problem's size, `us`, is the microseconds to read it at the GPU's peak bandwidth: 4.8 MB each on
an H200. Beside each constant is what another value costs there, on those of 1,464 shapes whose
launch it changes. `python -m bench tuning NAME=VALUE` measures such a change.
"""

import math

from ..._core.axes import Axes, are_regular, big_size, most_terms, small_size, two_passes
from ..._core.layout import ceil_div, next_power_of_two, power_of_two, round_up
from ..._core.program import Gpu
from .kernels import columns, direct, rows
from .kernels.margins import NO_PADDING, Padding, padding_of
from .kernels.problem import KernelProblem
from .kernels.reduce import MOST_BLOCKS, MOST_THREADS, UNSPLIT, WARP, Split
from .kernels.terms import Loader
from .kernels.window import Kind, TileLoop, Window, evenly, tile_loop, window_of
from .launch import Launch

# Which kernel.
FEW_TERMS = 4  # Direct takes outputs of so few terms. 8: +40%.
DIRECT_TERMS = 8  # And of so many, if there are enough to fill the GPU. 4: +17%.
SCATTERED_TERMS = 24  # The same on three or more axes, where rows waste loads. 8: up to +70%.
DIRECT_SHARE = 1 / 32  # Of its threads, with a vector of outputs each, is enough. 1/8: +8%.
TINY_US = 0.1  # Below this size, rows start soonest. 0: +13%. 0.2: +12%.
SMALL_US, SMALL_TERMS = 0.4, 64  # And below this, with so few terms. 0 terms: +6%. 128: +13%.
MEDIUM_US = 1.5  # Above it, long unrolling and a launch that aligns pay. 0: +17%. Never: +25%.
ROW_VECTORS = 3  # The shortest aligned inner axis to sum as a row. 1: +12%. 16: +8%.
UNALIGNED_VECTORS = 16  # The shortest unaligned row or period to read as it is. 4: +10%. 64: +6%.
LEAST_DEPTH, LEAST_LOADS = 4, 256  # Of a window of columns, or rows are better. 0: +12%, +13%.

# How direct takes its terms. These costs are the worst on `python -m bench padding`'s layers.
RUN_TERMS = 8  # It takes outputs of so many short runs, as upsampling has. 0: +196%.
PADDED_TERMS = 4  # Up to so many on average, a pad's middle is loaded in vectors. 0: +113%.
SPARSE_TERMS = 2  # Below so many, a thread unrolls over outputs and not over terms. 0: +38%.
OUTPUT_VECTORS, MOST_OUTPUTS = 4, 16  # Its full vectors, and its items. Half: +9%, +26%.

# Which window of columns, in vectors.
SLICE_VECTORS = 4  # The shortest aligned period to slice. 2: +1%.
RUN_VECTORS = 64  # The longest inner axis to take whole. 0: +13%. 128: +5%.
PERIODS_VECTORS = 8  # Its tiles are contiguous, so a wide one only has more to add up. 32: +2%.
PARTIALS_VECTORS = 32  # Of the others, in a launch that leaves partial sums. 8: +2%. 256: +11%.
WINDOW_OVERHEAD = 2  # What short bursts cost a window. 0: +3%. 16: +2%.
ENOUGH_BALANCE = 0.9  # The mean multiprocessor's work over the busiest one's. 0.5: +1%. 1: +3%.
LEAST_BLOCKS = 0.05  # For each multiprocessor. With fewer, a window narrows to 4. 0: +10%.

# How many threads.
THREADS = 256  # Of a block that leaves partial sums, and the fewest in a cluster. 1,024: +3%.
SHARE = 1 / 2  # Of the GPU's threads, for a launch to fill: what registers allow. 1/4: +2.5%.
WAVES = 8  # Of a launch that can't fit one, so the last counts little. 1: up to +20% on 2.7 GB.
ELEMENTS_PER_LANE = 16  # Of a row, so that neighbouring lanes read together. 8: +4%. 32: +7%.
ROW_STEPS = 4  # A row takes up to a warp of lanes to end in so many steps. No limit: +5%.
LONG_ROW_STEPS = 16  # And up to a block to end in so many. No limit: +14% on 2.7 GB.
FULL_STEP = 0.9  # A row that fills its lanes this well takes one step. Never: +4%. Always: +2%.

# Whether blocks share their outputs.
SATURATING = 0.7  # Blocks for each multiprocessor that keep memory busy. 0.35: +7%. 1: +3%.
UNSPLIT_STEPS = 512  # One block does so many sooner than a cluster. 0: +3%. 1,024: +13%.
SECOND_LAUNCH_US = 1  # What one costs. 0.25: +14%. 3: +10%. Below SMALL_US the host's doubles it.
CLUSTER_US = 20  # Past this size a cluster's uneven spread costs more than that. 0: +15%. 8: +3%.
CLUSTER_SHARES = {"rows": 7 / 16, "columns": 1 / 4}  # As SHARE. With each other's: +3%, +4%.
UNALIGNED_COST = 2  # Columns of cut vectors need so many times the blocks of a cluster. 1: +61%.
NARROW_VECTORS = 12  # A narrower window of cut vectors is worth a launch that aligns. 0: +37%.
SPARED_SHRINK = 128  # By which a launch that spares the inner axis must shrink the rest. 16: +18%.

# Limits.
SECTOR_BYTES = 32  # The least that memory reads or writes.
MOST_TERMS_PER_THREAD = 1024  # Keeps the error of a float32 running sum near 3e-7.
MOST_PARTIALS, MOST_IN_A_CLUSTER = 65535, 8  # CUDA's. An H200 allows 16, which is no faster.
MOST_CLUSTER_BYTES = 1024  # Of a window's sums: 7 times this fits 48 KB beside any window.


def launches(problem: KernelProblem, gpu: Gpu, scratch_bytes: int) -> tuple[Launch, ...]:
    """One launch if that does well. Else one that leaves partial sums, and those for the rest."""
    if _has_few_terms(problem, gpu):
        return (direct_launch(problem, gpu),)
    us = microseconds(problem, gpu)
    kind = _kind(problem, us)
    loop = tile_loop(problem, _best_window(problem, gpu, kind))
    is_narrow = not loop.loader.whole and loop.window.vectors < NARROW_VECTORS and us > MEDIUM_US
    aligns = is_narrow and not problem.pass_index
    aligns = aligns and _halfway(problem, kind)[0] > problem.inner.period
    depth = most_terms(loop.window.axes)
    is_shallow = depth < LEAST_DEPTH or depth * loop.window.vectors * len(problem.big) < LEAST_LOADS
    # A window of a single vector can take twice as long as rows.
    if (is_shallow or loop.window.vectors == 1) and kind is not Kind.ROW:
        loop = tile_loop(problem, _window(problem, Kind.ROW))
    if not aligns and (config := _in_one_launch(loop, gpu, us)):
        lanes, split = config
        if split.blocks >= _least_blocks(loop, lanes):
            return (_launch(loop, lanes, split),)
    near_terms, near_out = two_passes(problem.axes, _halfway(problem, kind))
    first = problem.first_pass(near_terms)
    nbytes = big_size(problem.axes) * problem.big[0].dtype.size
    room = min(min(scratch_bytes * 7 // 8, nbytes // 4) // first.bytes_written, MOST_PARTIALS)
    if room < 2:
        return (_launch(loop, _lanes(loop, MOST_THREADS)),)
    launch = _into_partials(first, gpu, us, room)
    rest = problem.second_passes(first, near_out, partials=launch.grid[1])
    share = (scratch_bytes - launch.bytes_written) // len(rest)
    return launch, *[step for each in rest for step in launches(each, gpu, share)]


def microseconds(problem: KernelProblem, gpu: Gpu) -> float:
    nbytes = big_size(problem.axes) * problem.big[0].dtype.size  # Broadcast terms are added too.
    return max(problem.bytes_read, nbytes) / gpu.bandwidth


def _has_few_terms(problem: KernelProblem, gpu: Gpu) -> bool:
    axes = problem.axes
    most = SCATTERED_TERMS if sum([axis.tiles > 1 for axis in axes]) >= 3 else DIRECT_TERMS
    fills = small_size(axes) >= DIRECT_SHARE * gpu.threads * problem.width
    if (terms := most_terms(axes)) <= (most if fills else FEW_TERMS):
        return True
    return fills and terms <= RUN_TERMS * problem.inner.extent and bool(direct.runs_loader(problem))


def direct_launch(problem: KernelProblem, gpu: Gpu) -> Launch:
    """For outputs of few terms, in the widest vectors that the period holds."""
    axes, width = problem.axes, problem.width
    contiguous = _contiguous_axis(axes)
    is_scattered = any(axis.period > 1 for axis in axes[:contiguous])
    transposed = contiguous if is_scattered and axes[contiguous].is_regular else None
    if transposed is None and (runs := direct.runs_loader(problem)):
        items, terms_at_once = (OUTPUT_VECTORS, 1) if most_terms(runs.axes) == 1 else (1, 4)
        return direct.launch(runs, items, terms_at_once)
    loaded = _aligned_width(problem) if transposed is None else 1
    mean_terms = big_size(axes) / small_size(axes)
    if padded := padded_vectors(problem):
        padding, loaded = padded
        return _over_outputs(problem.region(0, padding.middle), loaded, None, padding)
    if is_scattered and transposed is None:
        problem = _along_irregular_axis(problem, contiguous)
    if not are_regular(axes) or (mean_terms < SPARSE_TERMS and loaded == width):
        return _over_outputs(problem, loaded, transposed, NO_PADDING)
    loader = Loader(problem, axes, loaded)
    if loaded == width > 1:
        return direct.launch(loader, 1, 4)
    streams = mean_terms <= FEW_TERMS and microseconds(problem, gpu) > MEDIUM_US
    items, terms_at_once = (8, 1) if streams else (4, 4 if loaded == 1 else 2)
    return direct.launch(loader, items, terms_at_once, transposed)


def _widths(problem: KernelProblem) -> list[int]:
    """Of the vectors that direct may load, widest first."""
    narrower = [each for each in (4, 2) if each < problem.width and problem.big[0].dtype.size > 1]
    return [problem.width, *narrower]


def _aligned_width(problem: KernelProblem) -> int:
    inner = problem.inner
    width = next((n for n in _widths(problem) if problem.has_vectors(inner.period, n)), 1)
    return width if inner.is_regular and inner.shift % width == 0 else 1


def padded_vectors(problem: KernelProblem) -> tuple[Padding, int] | None:
    """For a padded inner axis whose middle comes in wider vectors once shifted, and their width."""
    axes, inner = problem.axes, problem.inner
    width = next((n for n in _widths(problem) if inner.period % n == 0), 1)
    is_sparse = big_size(axes) <= PADDED_TERMS * small_size(axes)
    fits = is_sparse and inner.stride == 1 and not problem.src and _contiguous_axis(axes) == 0
    padding = padding_of(inner) if fits and width > _aligned_width(problem) else None
    return padding and (padding, width)


def _contiguous_axis(axes: Axes) -> int:
    """That of `out`."""
    kept = [index for index, axis in enumerate(axes) if axis.period > 1] or [0]
    return min(kept, key=lambda index: abs(axes[index].small_stride))


def _along_irregular_axis(problem: KernelProblem, index: int) -> KernelProblem:
    """Where `out` is contiguous along one, threads can't trade their sums. So they lie along it,
    and read a sector each: 7 to 10 times as fast as scattering their stores."""
    inner, sector = problem.inner, SECTOR_BYTES // problem.big[0].dtype.size
    is_kept = inner.is_regular and (inner.period, inner.shift) == (inner.extent, 0)
    fits = is_kept and inner.extent % sector == 0
    return problem.with_second_axis(index, sector) if fits else problem


def _over_outputs(
    problem: KernelProblem, width: int, transposed: int | None, padding: Padding
) -> Launch:
    """A thread takes one term at a time, for several outputs that share the search for it."""
    if padding.has_margins or not are_regular(problem.axes):
        problem = direct.with_unit_axis(problem)
    items = min(OUTPUT_VECTORS * problem.width // width, MOST_OUTPUTS) // len(problem.big)
    return direct.launch(Loader(problem, problem.axes, width), items, 1, transposed, padding)


def _kind(problem: KernelProblem, us: float) -> Kind:
    """Which kind of window to use, and so which kernel. `ROW` stands for both of rows' kinds."""
    (inner, *outer), width = problem.axes, problem.width
    is_small = us < TINY_US or (us < SMALL_US and most_terms(problem.axes) <= SMALL_TERMS)
    if is_small or small_size(problem.axes) > MOST_BLOCKS or _is_row(problem, ROW_VECTORS):
        return Kind.ROW
    if inner.period >= SLICE_VECTORS * width and problem.has_vectors(inner.period, width):
        return Kind.SLICE
    is_short = max(inner.extent, inner.period) <= RUN_VECTORS * width
    if is_short and outer and outer[0].continues(inner):
        return Kind.RUNS
    if inner.period < min(inner.extent, UNALIGNED_VECTORS * width):
        is_cut = outer and not problem.has_vectors(inner.extent, width)
        # At 2 MB, narrow windows of cut vectors take a quarter longer than rows.
        return Kind.ROW if is_cut and us < 2 * SMALL_US else Kind.PERIODS
    return Kind.SLICE if inner.period >= 2 * width else Kind.ROW


def _is_row(problem: KernelProblem, aligned_vectors: int) -> bool:
    """Whether the inner axis sums to one value, and is long enough to load in vectors."""
    inner, width = problem.inner, problem.width
    least = aligned_vectors if problem.has_vectors(inner.extent, width) else UNALIGNED_VECTORS
    return inner.period == 1 and inner.extent >= least * width


def _window(problem: KernelProblem, kind: Kind, vectors: int = 0) -> Window:
    if kind is Kind.ROW and (problem.pass_index or not _is_row(problem, 1)):
        kind = Kind.SCALARS
    return window_of(problem, kind, PERIODS_VECTORS if kind is Kind.PERIODS else vectors)


def _best_window(problem: KernelProblem, gpu: Gpu, kind: Kind) -> Window:
    """Wide windows read long bursts, and narrow ones give every multiprocessor the same work."""
    if kind in (Kind.ROW, Kind.PERIODS):
        return _window(problem, kind)
    outputs, merits = small_size(problem.axes), {}
    for vectors in (32, 16, 8) if kind is Kind.SLICE else (256, 64, 32, 16, 8):
        window = _window(problem, kind, vectors)
        balance = outputs / (round_up(window.count, gpu.multiprocessors) * window.outputs)
        merits[window] = min(balance, ENOUGH_BALANCE) / (1 + WINDOW_OVERHEAD / window.vectors)
        if balance >= ENOUGH_BALANCE:
            break
    best = max(merits, key=merits.__getitem__)
    return _window(problem, kind, 4) if best.count < LEAST_BLOCKS * gpu.multiprocessors else best


def _in_one_launch(loop: TileLoop, gpu: Gpu, us: float) -> tuple[int, Split] | None:
    """Lanes and a cluster. None if too few blocks would lose more than a second launch costs."""
    problem, window = loop.loader.problem, loop.window
    saturating, steps = SATURATING * gpu.multiprocessors, loop.steps * window.vectors
    if window.count < saturating and steps > UNSPLIT_STEPS:
        needed = saturating * us / (us + SECOND_LAUNCH_US * (2 if us < SMALL_US else 1))
        blocks = window.count * MOST_IN_A_CLUSTER
        cost = 1 if loop.loader.whole or window.kernel == "rows" else UNALIGNED_COST
        fits = window.outputs * problem.sum_bytes <= MOST_CLUSTER_BYTES and not problem.is_long
        if gpu.has_clusters and fits and us <= CLUSTER_US and blocks >= needed * cost:
            wanted = CLUSTER_SHARES[window.kernel] * gpu.threads
            one_step = next_power_of_two(ceil_div(steps, MOST_IN_A_CLUSTER))
            lanes = _lanes(loop, max(min(power_of_two(wanted / blocks), one_step), THREADS))
            cluster = _blocks_to_fill(loop, lanes, wanted, MOST_IN_A_CLUSTER)
            return lanes, Split(cluster, clustered=cluster > 1)
        if window.count < needed:
            return None
    least = _least_row_lanes(loop) if window.kernel == "rows" else THREADS // 2
    return _lanes(loop, power_of_two(max(SHARE * gpu.threads / window.count, least))), UNSPLIT


def _into_partials(problem: KernelProblem, gpu: Gpu, us: float, most: int) -> Launch:
    """A launch that fills the GPU, and writes at most so many arrays of partial sums."""
    loop = tile_loop(problem, _window(problem, _kind(problem, us), PARTIALS_VECTORS))
    lanes = _lanes(loop, THREADS)
    blocks = _blocks_to_fill(loop, lanes, SHARE * gpu.threads, most)
    if blocks < (least := _least_blocks(loop, lanes)):
        blocks = max(_blocks_to_fill(loop, lanes, WAVES * SHARE * gpu.threads, most), least)
    return _launch(loop, lanes, Split(min(blocks, most)))


def _halfway(problem: KernelProblem, kind: Kind) -> list[int]:
    """The periods at which a first launch stops. Sparing a short inner axis joins it to the next
    one, and a multiple of an odd period is whole vectors: without that, up to 4 times as slow."""
    axes, periods = problem.axes, [axis.period for axis in problem.axes]
    shrinks = small_size(axes[1:]) * SPARED_SHRINK <= big_size(axes[1:])
    if spares := kind is Kind.RUNS and axes[0].tiles > 1 and shrinks:
        periods[0] = axes[0].extent
    axis, *outer = axes[spares:]
    widening = problem.width // math.gcd(axis.period * axis.stride, problem.width)
    is_aligned = problem.big[0].is_aligned(problem.width, *[each.stride for each in outer])
    if (spares or kind is Kind.SLICE) and widening < axis.tiles and is_aligned:
        periods[spares] *= widening
    return periods


def _least_row_lanes(loop: TileLoop) -> float:
    """Enough to read neighbouring elements together, or all of a row if that fills them."""
    one_step, width = next_power_of_two(loop.steps), loop.loader.width
    each = loop.unroll.loads * width
    each = each if loop.loader.problem.src and width > 1 else max(each, ELEMENTS_PER_LANE)
    lanes = min(max(ceil_div(loop.loader.problem.inner.tiles, each), loop.steps / ROW_STEPS), WARP)
    if width > 1 and loop.steps >= FULL_STEP * one_step and WARP <= one_step <= THREADS:
        lanes = one_step
    lanes = max(lanes, min(loop.steps / LONG_ROW_STEPS, THREADS))
    return max(lanes, next_power_of_two(_least_blocks(loop, 1)))


def _lanes(loop: TileLoop, threads: int) -> int:
    """The lanes of a window with about so many threads, less those that would save no step."""
    lanes = max(min(threads, MOST_THREADS) // loop.window.vectors, 1)
    if loop.window.kernel == "columns":
        return evenly(loop.steps, lanes)
    fits_grid = power_of_two(MOST_BLOCKS * rows.LEAST_THREADS / loop.window.count)
    return min(lanes, next_power_of_two(loop.steps), fits_grid)


def _blocks_to_fill(loop: TileLoop, lanes: int, threads: float, most: int) -> int:
    """How many blocks to a window take about so many threads in all."""
    wanted = int(threads) // (loop.window.count * round_up(lanes * loop.window.vectors, WARP))
    return evenly(ceil_div(loop.steps, lanes), min(max(wanted, 1), most))


def _least_blocks(loop: TileLoop, lanes: int) -> int:
    """The fewest blocks for each window that keep a thread's running sum short."""
    return ceil_div(ceil_div(loop.steps, lanes) * loop.unroll.loads, MOST_TERMS_PER_THREAD)


def _launch(loop: TileLoop, lanes: int, split: Split = UNSPLIT) -> Launch:
    return (rows.launch if loop.window.kernel == "rows" else columns.launch)(loop, lanes, split)
