"""Which problems the direct kernel takes, and how."""

from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch

from ...axes import Axes, are_regular, big_size, most_terms, small_size
from ..kernels import direct
from ..kernels.margins import NO_PADDING, Padding, padding_of
from ..kernels.sum_problem import KernelProblem
from ..kernels.terms import Loader

FEW_TERMS = 4  # Direct takes outputs of so few terms. 2: +13%. 6: +20%.
DIRECT_TERMS = 8  # And of so many, if they fill the GPU and are not in vectors. 4 or 20: +18%.
SCATTERED_TERMS = 24  # The same on three or more axes, where rows waste loads. 10: +33%. 60: +98%.
DIRECT_SHARE = 1 / 24  # Of its threads, with a vector of outputs each, is enough. 1/60: +3%.
STREAMING_US = 1.5  # Below this size rows take vectors of over 2 terms, and direct unrolls less.
IDLE_SHARE = 0.15  # Of its threads. With fewer, each takes 2 items and not 4. 0: +7%. 0.5: +4%.

# How direct takes its terms. These costs are the worst on `python -m bench padding`'s layers.
RUN_TERMS = 8  # It takes outputs of so many short runs, as upsampling has. 0: +196%.
PADDED_TERMS = 4  # Up to so many on average, a pad's middle is loaded in vectors. 0: +113%.
SPARSE_TERMS = 2  # To about so many, a thread unrolls over outputs and not over terms. 0: +38%.
OUTPUT_VECTORS, MOST_OUTPUTS = 4, 16  # Its full vectors, and its items. Half: +9%, +26%.

SECTOR_BYTES = 32  # The least that memory reads or writes.


def suits(problem: KernelProblem, gpu: Gpu) -> bool:
    axes, terms = problem.axes, most_terms(problem.axes)
    if terms <= FEW_TERMS:
        is_large = problem.microseconds(gpu) > STREAMING_US
        return terms <= 2 or is_large or not keeps_vectors(problem) or bool(padded_vectors(problem))
    if not fills(problem, gpu):
        return False
    if sum([axis.tiles > 1 for axis in axes]) >= 3 and terms <= SCATTERED_TERMS:
        return True
    if terms <= DIRECT_TERMS and not problem.src and not keeps_vectors(problem):
        return True
    return terms <= RUN_TERMS * problem.inner.extent and bool(direct.runs_loader(problem))


def fills(problem: KernelProblem, gpu: Gpu) -> bool:
    """Whether a thread for each vector of outputs keeps the GPU busy."""
    return small_size(problem.axes) >= DIRECT_SHARE * gpu.threads * problem.width


def launch(problem: KernelProblem, gpu: Gpu) -> Launch:
    """For outputs of few terms, in the widest vectors that the period holds."""
    axes, width = problem.axes, problem.width
    contiguous = contiguous_axis(axes)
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
        in_pairs = most_terms(axes) <= 2 and len(problem.big) == 1
        return direct.launch(loader, 2, 2) if in_pairs else direct.launch(loader, 1, 4)
    if mean_terms <= SPARSE_TERMS and problem.microseconds(gpu) > STREAMING_US:
        return direct.launch(loader, 8, 1, transposed)
    if transposed is None and small_size(axes) < IDLE_SHARE * gpu.threads * 4 * loaded:
        return direct.launch(loader, 2, 4)
    return direct.launch(loader, 4, 4 if loaded == 1 else 2, transposed)


def _aligned_width(problem: KernelProblem) -> int:
    inner = problem.inner
    width = problem.whole_width(inner.period) or 1
    return width if inner.is_regular and inner.shift % width == 0 else 1


def keeps_vectors(problem: KernelProblem) -> bool:
    """Whether outputs can be loaded and stored in aligned vectors of some width."""
    return _aligned_width(problem) > 1 and contiguous_axis(problem.axes) == 0


def padded_vectors(problem: KernelProblem) -> tuple[Padding, int] | None:
    """For a padded inner axis whose middle comes in wider vectors once shifted, and their width."""
    axes, inner = problem.axes, problem.inner
    width = next((n for n in problem.widths if inner.period % n == 0), 1)
    is_sparse = big_size(axes) <= PADDED_TERMS * small_size(axes)
    fits = is_sparse and inner.stride == 1 and not problem.src and contiguous_axis(axes) == 0
    padding = padding_of(inner) if fits and width > _aligned_width(problem) else None
    return padding and (padding, width)


def contiguous_axis(axes: Axes) -> int:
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
