"""Which outputs a group of threads sums together, and so which of rows and columns runs."""

import math

from tessreduce._core.layout import round_up
from tessreduce._core.program import Gpu

from ...axes import most_terms, small_size
from ..kernels.reduce import MOST_BLOCKS
from ..kernels.sum_problem import KernelProblem
from ..kernels.window import Kind, Window, window_of
from .few_terms import contiguous_axis, fills, keeps_vectors

# Which kind.
TINY_US = 0.1  # Below this size, rows start soonest. 0.25: +27%.
VECTOR_TERMS = 56  # Rows keep a vector of outputs that have so few terms. 16: +1%. 100: +4%.
SMALL_US, SMALL_TERMS = 0.6, 64  # Below this size they take so many, in vectors or not. 0.16: +2%.
SHORT_PERIOD_BYTES = 64  # The tiles of so short a period are read together. 26: +6%. 160: +11%.
SHORT_PERIOD_TERMS = 256  # Rows keep a vector of so many of those. 100: +2%. 640: +4%.
# At any size, rows also take SMALL_TERMS of a 2-byte type in cut vectors.
CUT_FILL = 0.9  # How full those must be. 0.6: +9%. Never: +12%.
ROW_BYTES = 48  # The shortest inner axis to sum as a row, in full vectors. 19: +6%. 120: +6%.
UNALIGNED_VECTORS = 16  # The same for one that starts anywhere. 6: +38%. 40: +5%.
CUT_US = 0.5  # Below this size, a shorter one beats columns of cut vectors, by up to 40%.
SLICE_VECTORS = 4  # The shortest aligned period to slice. 2: +1%.
UNALIGNED_SLICE_VECTORS = 24  # The shortest unaligned one. 12: +1%. 32: +7%.
RUN_VECTORS = 64  # The longest inner axis to take whole. 38: +2%. 134: +4%.
LEAST_DEPTH = 4  # Of a window of columns, or rows are better. 2: +37%.
LEAST_LOADS = 384  # The same. 256: +4%. 768: +5%.

# Which vectors.
NARROWEST_BYTES = 8  # Narrow ones that are whole beat cut ones, down to this. 4: +4%. 16: +2%.
HALVING_US = 8  # Below this size a thread keeps 4 sums, not 8, to pass on sooner. 3 or 20: +1%.

# Which window of columns, in full vectors.
PERIODS_VECTORS = 8  # Its tiles are contiguous, so a wide one only has more to add up. 20: +2%.
WINDOW_OVERHEAD = 2  # What short bursts cost a window. 1: +1%. 5: +5%.
ENOUGH_BALANCE = 0.9  # The mean multiprocessor's work over the busiest one's. 0.6: +4%. 0.97: +6%.
LEAST_BLOCKS = 0.07  # For each multiprocessor. With fewer, a window narrows to 4. 0.02: +4%.


def kind_of(problem: KernelProblem, gpu: Gpu, us: float) -> Kind:
    """`ROW` stands for `SCALARS` too."""
    (inner, *outer), width, terms = problem.axes, problem.width, most_terms(problem.axes)
    is_small = us < SMALL_US and terms <= SMALL_TERMS
    most = SHORT_PERIOD_TERMS if has_short_period(problem) else VECTOR_TERMS
    if (is_small or terms <= most) and keeps_vectors(problem):
        return Kind.VECTOR
    if terms <= SMALL_TERMS and fills(problem, gpu) and _suits_cut_vectors(problem):
        return Kind.VECTOR
    if is_small or us < TINY_US or small_size(problem.axes) > MOST_BLOCKS or _is_long_row(problem):
        return Kind.ROW
    if inner.period >= SLICE_VECTORS * width and _useful_width(problem, inner.period):
        return Kind.SLICE
    is_short = max(inner.extent, inner.period) <= RUN_VECTORS * width
    if is_short and outer and outer[0].continues(inner):
        return Kind.RUNS
    if inner.period < min(inner.extent, UNALIGNED_SLICE_VECTORS * width):
        return Kind.PERIODS
    return Kind.SLICE if inner.period >= 2 * width else Kind.ROW


def has_short_period(problem: KernelProblem) -> bool:
    """Whether an output's terms all lie close together, along the inner axis."""
    inner = problem.inner
    is_short = inner.period * problem.big[0].dtype.size <= SHORT_PERIOD_BYTES
    return is_short and most_terms(problem.axes) == inner.tiles


def best_window(problem: KernelProblem, kind: Kind, gpu: Gpu, us: float) -> Window:
    """For a single launch. It is of the rows kernel if that of this kind would be a poor one."""
    best = _balanced_window(problem, kind, gpu, us)
    if best.kernel == "rows":
        return best
    depth, vectors = most_terms(best.axes), best.vectors * best.width / problem.width
    is_shallow = depth < LEAST_DEPTH or depth * vectors * len(problem.big) < LEAST_LOADS
    is_small_row = us < CUT_US and (problem.inner.period == 1 or problem.pass_index)
    # A window of a single vector can take twice as long as rows.
    if is_shallow or best.vectors == 1 or (is_small_row and not _is_aligned(problem, best)):
        is_vector = most_terms(problem.axes) <= 2 * SHORT_PERIOD_TERMS and keeps_vectors(problem)
        return window(problem, Kind.VECTOR if is_vector else Kind.ROW, us)
    return best


def window(problem: KernelProblem, kind: Kind, us: float, vectors: int = 0) -> Window:
    """In the vectors that suit it. For columns, the nearest to so many full ones."""
    inner, widths = problem.inner, problem.widths
    if kind is Kind.ROW:
        width = _row_width(problem)
        return window_of(problem, Kind.ROW if width > 1 else Kind.SCALARS, width)
    if kind is Kind.VECTOR and not keeps_vectors(problem):
        return window_of(problem, kind, problem.width)
    if widths[1:] and widths[0] > 4 and us < HALVING_US:
        widths = widths[1:]
    if kind is Kind.VECTOR:
        fitting = [n for n in widths if problem.has_vectors(math.gcd(inner.period, inner.shift), n)]
        whole = [n for n in fitting if inner.extent % n == 0]
        return window_of(problem, kind, (whole or fitting)[0])
    wanted = (PERIODS_VECTORS if kind is Kind.PERIODS else vectors) * problem.width
    for width in widths:
        is_wide = width * problem.big[0].dtype.size >= NARROWEST_BYTES
        if is_wide and _is_aligned(problem, found := window_of(problem, kind, width, wanted)):
            return found
    return window_of(problem, kind, problem.width, wanted)


def _balanced_window(problem: KernelProblem, kind: Kind, gpu: Gpu, us: float) -> Window:
    """Wide windows read long bursts, and narrow ones give every multiprocessor the same work."""
    if kind not in (Kind.SLICE, Kind.RUNS):
        return window(problem, kind, us)
    outputs, merits = small_size(problem.axes), dict[Window, float]()
    for vectors in (32, 16, 8) if kind is Kind.SLICE else (256, 64, 32, 16, 8):
        if merits and kind is Kind.SLICE and problem.inner.period <= vectors * problem.width:
            continue  # It would be the same window.
        own = window(problem, kind, us, vectors)
        balance = outputs / (round_up(own.count, gpu.multiprocessors) * own.outputs)
        burst = own.vectors * own.width / problem.width
        merits[own] = min(balance, ENOUGH_BALANCE) / (1 + WINDOW_OVERHEAD / burst)
        if balance >= ENOUGH_BALANCE:
            break
    best = max(merits, key=merits.__getitem__)
    return window(problem, kind, us, 4) if best.count < LEAST_BLOCKS * gpu.multiprocessors else best


def _suits_cut_vectors(problem: KernelProblem) -> bool:
    """Whether outputs that have no aligned vectors are best kept in cut ones."""
    inner, is_half = problem.inner, [each.dtype.size for each in problem.big] == [2]
    is_contiguous = (inner.stride, inner.shift, contiguous_axis(problem.axes)) == (1, 0, 0)
    is_full = inner.period >= CUT_FILL * round_up(inner.period, problem.width)
    return is_half and is_contiguous and is_full and not keeps_vectors(problem)


def _is_long_row(problem: KernelProblem) -> bool:
    """Whether the inner axis sums to one value, and is long enough to be read on its own."""
    inner, size = problem.inner, problem.big[0].dtype.size
    if inner.period > 1:
        return False
    if inner.extent >= UNALIGNED_VECTORS * problem.width:
        return True
    return inner.extent * size * _useful_width(problem, inner.extent) >= ROW_BYTES * problem.width


def _row_width(problem: KernelProblem) -> int:
    """Of the vectors in which the rows kernel loads the terms of one output."""
    inner, width = problem.inner, problem.width
    if inner.period > 1 or problem.pass_index:
        return 1
    if inner.extent >= UNALIGNED_VECTORS * width:
        return _useful_width(problem, inner.extent) or width
    whole = problem.whole_width(inner.extent)
    return whole or (width if problem.can_peel and inner.extent >= width * width else 1)


def _useful_width(problem: KernelProblem, length: int) -> int:
    """The problem's `whole_width`, or 0 if cut vectors of full width would be faster."""
    width = problem.whole_width(length)
    return width * (width == problem.width or width * problem.big[0].dtype.size >= NARROWEST_BYTES)


def _is_aligned(problem: KernelProblem, window: Window) -> bool:
    """Whether all of its vectors are."""
    inner, *outer = window.axes
    steps = inner.period, window.positions, *[axis.stride for axis in outer]
    return inner.stride == 1 and problem.big[0].is_aligned(window.width, *steps)
