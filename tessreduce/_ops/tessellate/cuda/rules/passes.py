"""Whether a reduction takes one launch or more, and where the first one stops."""

import math

from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch

from ...axes import big_size, most_terms, small_size, two_passes
from ..kernels.sum_problem import KernelProblem
from ..kernels.window import Kind, TileLoop, tile_loop
from . import few_terms, threads, window_choice

# Columns of cut vectors get a first launch that aligns them, if they are large, deep and narrow.
ALIGNING_US, ALIGNING_TERMS = 1.5, 256  # 0.7 us: +14%.
NARROW_VECTORS = 20  # 14: +13%. 28: +7%.

SPARED_SHRINK = 128  # By which a launch that spares the inner axis must shrink the rest. 320: +10%.
PARTIALS_VECTORS = 32  # Of a window in a launch that leaves partial sums. 13: +4%. 80: +8%.
MOST_PARTIALS = 65535  # CUDA's limit.


def launches(problem: KernelProblem, gpu: Gpu, scratch_bytes: int) -> tuple[Launch, ...]:
    """One launch if that does well. Else one that leaves partial sums, and those for the rest."""
    if few_terms.suits(problem, gpu):
        return (few_terms.launch(problem, gpu),)
    us = problem.microseconds(gpu)
    kind = window_choice.kind_of(problem, gpu, us)
    loop = tile_loop(problem, window_choice.best_window(problem, kind, gpu, us))
    team = threads.for_one_launch(loop, gpu, us)
    if team and not _aligning_pays(loop, us):
        return (team.launch(loop),)
    near_terms, near_out = two_passes(problem.axes, _halfway(problem, kind))
    first = problem.first_pass(near_terms)
    nbytes = big_size(problem.axes) * problem.big[0].dtype.size
    room = min(min(scratch_bytes * 7 // 8, nbytes // 4) // first.bytes_written, MOST_PARTIALS)
    if room < 2:
        return ((team or threads.whole_block(loop)).launch(loop),)
    launch = _into_partials(first, gpu, us, room)
    rest = problem.second_passes(first, near_out, partials=launch.grid[1])
    share = (scratch_bytes - launch.bytes_written) // len(rest)
    return launch, *[step for each in rest for step in launches(each, gpu, share)]


def _aligning_pays(loop: TileLoop, us: float) -> bool:
    problem, window = loop.loader.problem, loop.window
    is_narrow = window.kernel == "columns" and window.vectors < NARROW_VECTORS
    if loop.loader.whole or not is_narrow or us <= ALIGNING_US or problem.pass_index:
        return False
    is_deep = most_terms(problem.axes) >= ALIGNING_TERMS
    return is_deep and _halfway(problem, window.kind)[0] > problem.inner.period


def _into_partials(problem: KernelProblem, gpu: Gpu, us: float, most: int) -> Launch:
    """A launch that fills the GPU, and writes at most so many arrays of partial sums."""
    kind = window_choice.kind_of(problem, gpu, us)
    kind = Kind.SLICE if kind is Kind.VECTOR else kind
    loop = tile_loop(problem, window_choice.window(problem, kind, us, PARTIALS_VECTORS))
    return threads.for_partials(loop, gpu, most).launch(loop)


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
