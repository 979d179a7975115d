"""Decides which problems the direct kernel takes, and how it is launched."""

from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.hardware import SECTOR_BYTES
from tessreduce._runtime.cuda.launch import Launch

from ...axes import are_regular, big_size, is_scattered, most_terms, out_inner_axis, small_size
from ..kernels import direct
from ..kernels.margins import NO_PADDING, Padding, padding_of
from ..kernels.sum_problem import KernelProblem
from ..kernels.terms import Loader


def suits_direct(problem: KernelProblem, gpu: Gpu) -> bool:
    terms, tuning = problem.terms, problem.tuning
    if terms <= tuning.direct_terms:
        is_large = problem.read_us(gpu) > tuning.streaming_us
        return terms <= 2 or is_large or not keeps_vectors(problem) or bool(padded_vectors(problem))
    if not fills_gpu(problem, gpu):
        return False
    summed_axes = sum([axis.tiles > 1 for axis in problem.axes])
    if summed_axes >= tuning.scattered_axes and terms <= tuning.scattered_terms:
        return True
    if terms <= tuning.direct_scalar_terms and not problem.src and not keeps_vectors(problem):
        return True
    return terms <= tuning.max_runs * problem.inner.extent and bool(direct.runs_loader(problem))


def fills_gpu(problem: KernelProblem, gpu: Gpu) -> bool:
    """Return whether one thread for each vector of outputs keeps the GPU busy."""
    threads = problem.tuning.direct_min_occupancy * gpu.threads
    return small_size(problem.axes) >= threads * problem.width


def launch(problem: KernelProblem, gpu: Gpu) -> Launch:
    axes, width, tuning = problem.axes, problem.width, problem.tuning
    contiguous = out_inner_axis(axes)
    scatters = is_scattered(axes)
    transposed = contiguous if scatters and axes[contiguous].is_regular else None
    if transposed is None and (runs := direct.runs_loader(problem)):
        is_one_run = most_terms(runs.axes) == 1
        return direct.launch(runs, *((tuning.direct_thread_vectors, 1) if is_one_run else (1, 4)))
    loaded = _output_width(problem) if transposed is None else 1
    mean_terms = big_size(axes) / small_size(axes)
    if padded := padded_vectors(problem):
        padding, loaded = padded
        return _over_outputs(problem.region(0, padding.middle), loaded, None, padding)
    if scatters and transposed is None:
        problem = _along_irregular_axis(problem, contiguous)
    stores_coalesce = loaded == width or transposed is not None
    if not are_regular(axes) or (mean_terms < tuning.sparse_terms and stores_coalesce):
        return _over_outputs(problem, loaded, transposed, NO_PADDING)
    loader = Loader(problem, axes, loaded)
    if loaded == width > 1:
        in_pairs = problem.terms <= 2 and len(problem.big) == 1
        return direct.launch(loader, 2, 2) if in_pairs else direct.launch(loader, 1, 4)
    if mean_terms <= tuning.sparse_terms and problem.read_us(gpu) > tuning.streaming_us:
        return direct.launch(loader, 8, 1, transposed)
    if transposed is None and small_size(axes) < tuning.low_occupancy * gpu.threads * 4 * loaded:
        return direct.launch(loader, 2, 4)
    return direct.launch(loader, 4, 4 if loaded == 1 else 2, transposed)


def _output_width(problem: KernelProblem) -> int:
    inner = problem.inner
    width = problem.aligned_width(inner.period) or 1
    return width if inner.is_regular and inner.shift % width == 0 else 1


def keeps_vectors(problem: KernelProblem) -> bool:
    """Return whether outputs can be loaded and stored in aligned vectors of some width."""
    return _output_width(problem) > 1 and out_inner_axis(problem.axes) == 0


def padded_vectors(problem: KernelProblem) -> tuple[Padding, int] | None:
    """Return the inner axis's padding and its middle's vector width, if that widens the loads."""
    axes, inner = problem.axes, problem.inner
    width = next((n for n in problem.vector_widths if inner.period % n == 0), 1)
    is_sparse = big_size(axes) <= problem.tuning.max_padded_terms * small_size(axes)
    fits = is_sparse and inner.stride == 1 and not problem.src and out_inner_axis(axes) == 0
    padding = padding_of(inner) if fits and width > _output_width(problem) else None
    return padding and (padding, width)


def _along_irregular_axis(problem: KernelProblem, index: int) -> KernelProblem:
    """Lay threads along the irregular axis on which `out` is contiguous, as they can't transpose
    there. Each reads one sector, which is 7 to 10 times as fast as scattering the stores."""
    inner, sector = problem.inner, SECTOR_BYTES // problem.term_bytes
    is_kept = inner.is_regular and (inner.period, inner.shift) == (inner.extent, 0)
    fits = is_kept and inner.extent % sector == 0
    return problem.with_second_axis(index, sector) if fits else problem


def _over_outputs(
    problem: KernelProblem, width: int, transposed: int | None, padding: Padding
) -> Launch:
    """A thread takes one term at a time, for several outputs that share the search for it."""
    if padding.has_margins or not are_regular(problem.axes):
        problem = direct.with_unit_axis(problem)
    items = problem.tuning.direct_thread_vectors * problem.width // width
    items = min(items, problem.tuning.direct_thread_items) // len(problem.big)
    return direct.launch(Loader(problem, problem.axes, width), items, 1, transposed, padding)
