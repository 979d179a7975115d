"""Chooses a reduction's window, and with it the rows or the columns kernel."""

from tessreduce._core.layout import round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import gcd
from tessreduce._runtime.cuda.hardware import MAX_BLOCKS

from ...axes import most_terms, out_inner_axis, small_size
from ..kernels.sum_problem import KernelProblem
from ..kernels.window import Kind, Window, window_of
from .few_terms import fills_gpu, keeps_vectors


def kind_of(problem: KernelProblem, gpu: Gpu, read_us: float) -> Kind:
    """Return `ROW` for `SCALARS` too: `window` tells those two apart."""
    (inner, *outer), width, tuning = problem.axes, problem.width, problem.tuning
    has_few_terms = (terms := problem.terms) <= tuning.small_terms
    is_small = has_few_terms and read_us < tuning.small_us
    most = tuning.short_period_terms if has_short_period(problem) else tuning.vector_terms
    if (is_small or terms <= most) and keeps_vectors(problem):
        return Kind.VECTOR
    if has_few_terms and fills_gpu(problem, gpu) and _suits_unaligned_vectors(problem):
        return Kind.VECTOR
    exceeds_grid = small_size(problem.axes) > MAX_BLOCKS
    if is_small or read_us < tuning.tiny_us or exceeds_grid or _is_long_row(problem):
        return Kind.ROW
    if inner.period >= tuning.min_slice_vectors * width and _useful_width(problem, inner.period):
        return Kind.SLICE
    is_short = max(inner.extent, inner.period) <= tuning.max_run_vectors * width
    if is_short and outer and outer[0].continues(inner):
        return Kind.RUNS
    if inner.period < min(inner.extent, tuning.min_unaligned_slice_vectors * width):
        return Kind.PERIODS
    return Kind.SLICE if inner.period >= 2 * width else Kind.ROW


def has_short_period(problem: KernelProblem) -> bool:
    """Return whether all the terms of an output lie close together on the inner axis."""
    inner = problem.inner
    is_short = inner.period * problem.term_bytes <= problem.tuning.short_period_bytes
    return is_short and problem.terms == inner.tiles


def best_window(problem: KernelProblem, kind: Kind, gpu: Gpu, read_us: float) -> Window:
    """Return the window for a single launch. A poor one of columns gives way to rows."""
    best, tuning = _balanced_window(problem, kind, gpu, read_us), problem.tuning
    if best.kernel == "rows":
        return best
    depth, vectors = most_terms(best.axes), best.vectors * best.width / problem.width
    loads = depth * vectors * len(problem.big)
    is_shallow = depth < tuning.min_column_terms or loads < tuning.min_column_loads
    is_row = problem.inner.period == 1 or problem.pass_index
    is_small_row = is_row and read_us < tuning.short_row_us
    # A window of a single vector can take twice as long as rows.
    if is_shallow or best.vectors == 1 or (is_small_row and not _is_aligned(problem, best)):
        is_vector = problem.terms <= 2 * tuning.short_period_terms and keeps_vectors(problem)
        return window(problem, Kind.VECTOR if is_vector else Kind.ROW, read_us)
    return best


def window(problem: KernelProblem, kind: Kind, read_us: float, vectors: int = 0) -> Window:
    """Pick the vector width. A window of columns comes as near as it can to `vectors`."""
    inner, widths, tuning = problem.inner, problem.vector_widths, problem.tuning
    if kind is Kind.ROW:
        width = _row_width(problem)
        return window_of(problem, Kind.ROW if width > 1 else Kind.SCALARS, width)
    if kind is Kind.VECTOR and not keeps_vectors(problem):
        return window_of(problem, kind, problem.width)
    if widths[1:] and widths[0] > 4 and read_us < tuning.half_width_us:
        widths = widths[1:]
    if kind is Kind.VECTOR:
        fitting = [n for n in widths if problem.has_vectors(gcd(inner.period, inner.shift), n)]
        whole = [n for n in fitting if inner.extent % n == 0]
        return window_of(problem, kind, (whole or fitting)[0])
    wanted = (tuning.periods_vectors if kind is Kind.PERIODS else vectors) * problem.width
    for width in widths:
        is_wide = width * problem.term_bytes >= tuning.min_vector_bytes
        if is_wide and _is_aligned(problem, found := window_of(problem, kind, width, wanted)):
            return found
    return window_of(problem, kind, problem.width, wanted)


def _balanced_window(problem: KernelProblem, kind: Kind, gpu: Gpu, read_us: float) -> Window:
    """Wide windows read long bursts, and narrow ones give every multiprocessor the same work."""
    if kind not in (Kind.SLICE, Kind.RUNS):
        return window(problem, kind, read_us)
    outputs, merits, tuning = small_size(problem.axes), dict[Window, float](), problem.tuning
    for vectors in (32, 16, 8) if kind is Kind.SLICE else (256, 64, 32, 16, 8):
        if merits and kind is Kind.SLICE and problem.inner.period <= vectors * problem.width:
            continue  # It would be the same window.
        own = window(problem, kind, read_us, vectors)
        balance = outputs / (round_up(own.count, gpu.multiprocessors) * own.outputs)
        burst = own.vectors * own.width / problem.width
        merits[own] = min(balance, tuning.enough_balance) / (1 + tuning.window_overhead / burst)
        if balance >= tuning.enough_balance:
            break
    best = max(merits, key=merits.__getitem__)
    is_few = best.count < tuning.min_windows_per_sm * gpu.multiprocessors
    return window(problem, kind, read_us, 4) if is_few else best


def _suits_unaligned_vectors(problem: KernelProblem) -> bool:
    inner, is_half = problem.inner, [each.dtype.size for each in problem.big] == [2]
    is_contiguous = (inner.stride, inner.shift, out_inner_axis(problem.axes)) == (1, 0, 0)
    is_full = inner.period >= problem.tuning.min_vector_fill * round_up(inner.period, problem.width)
    return is_half and is_contiguous and is_full and not keeps_vectors(problem)


def _is_long_row(problem: KernelProblem) -> bool:
    """Return whether the inner axis sums to one value, and is long enough to read alone."""
    inner, width, tuning = problem.inner, problem.width, problem.tuning
    if inner.period > 1:
        return False
    if inner.extent >= tuning.min_unaligned_row_vectors * width:
        return True
    nbytes = inner.extent * problem.term_bytes
    return nbytes * _useful_width(problem, inner.extent) >= tuning.min_row_bytes * width


def _row_width(problem: KernelProblem) -> int:
    """Return the vector width in which the rows kernel loads the terms of one output."""
    inner, width = problem.inner, problem.width
    if inner.period > 1 or problem.pass_index:
        return 1
    if inner.extent >= problem.tuning.min_unaligned_row_vectors * width:
        return _useful_width(problem, inner.extent) or width
    whole = problem.aligned_width(inner.extent)
    return whole or (width if problem.can_peel and inner.extent >= width * width else 1)


def _useful_width(problem: KernelProblem, length: int) -> int:
    """Return `aligned_width`, or 0 if unaligned vectors of full width would be faster."""
    width = problem.aligned_width(length)
    is_wide = width * problem.term_bytes >= problem.tuning.min_vector_bytes
    return width if is_wide or width == problem.width else 0


def _is_aligned(problem: KernelProblem, window: Window) -> bool:
    inner, *outer = window.axes
    steps = inner.period, window.positions, *[axis.stride for axis in outer]
    return inner.stride == 1 and problem.big[0].is_aligned(window.width, *steps)
