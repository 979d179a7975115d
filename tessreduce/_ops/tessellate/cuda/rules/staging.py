"""Decides which problems the staged kernel takes, and cuts them into boxes."""

from collections.abc import Sequence

from tessreduce._core.layout import ceil_div, power_of_two
from tessreduce._core.program import Gpu
from tessreduce._core.variables import gcd
from tessreduce._runtime.cuda.hardware import SHARED_BYTES, WARP
from tessreduce._runtime.cuda.launch import Launch

from ...axes import Axes, innermost_first, is_scattered, out_inner_axis, split_whole_tiles
from ...axis import Axis
from ..kernels import direct, staged
from ..kernels.box import MAX_RANK, can_stage
from ..kernels.sum_problem import KernelProblem
from . import boxes

Stages = tuple[Launch, KernelProblem | None]
"""It holds the staged launch, and the pass that finishes its partial sums, if it leaves any."""


def stages(problem: KernelProblem, gpu: Gpu, budget: int) -> Stages | None:
    if not _pays(problem, gpu):
        return None
    tuning, problem = problem.tuning, problem._replace(axes=_in_blocks(problem))
    if not _fits(problem):
        return None
    threads = tuning.mixed_block_size if _is_mixed(problem) else tuning.staged_block_size
    lengths = _box(problem, gpu, threads * tuning.staged_thread_bytes)
    first, second = _passes(problem, _stretches(problem, lengths))
    if second and (first.bytes_written > budget or not _repays_second_pass(problem)):
        return None
    # Neighbouring threads then store neighbouring outputs.
    pairs = sorted(zip(first.axes, lengths), key=lambda pair: abs(pair[0].small_stride))
    axes, in_order = zip(*pairs)
    launch = staged.launch(first._replace(axes=axes), in_order, threads)
    return (launch, second) if launch.shared_bytes <= SHARED_BYTES else None


def _is_mixed(problem: KernelProblem) -> bool:
    """Return whether the weight has another memory order than the terms."""
    return problem.inner.strides[-1] > problem.inner.stride


def _repays_second_pass(problem: KernelProblem) -> bool:
    return problem.terms > problem.tuning.boxed_terms or _is_mixed(problem)


def _pays(problem: KernelProblem, gpu: Gpu) -> bool:
    """Staging pays where the other kernels would load or store elements one at a time."""
    inner, tuning = problem.inner, problem.tuning
    if problem.pass_index or inner.stride != 1 or problem.read_us(gpu) < tuning.staged_min_us:
        return False
    if _is_mixed(problem):
        return True
    if problem.terms > tuning.boxed_terms and inner.stretch == 1:
        return False
    is_summed = inner.period == 1 or inner.stretch > 1
    is_half = problem.term_bytes < tuning.min_scalar_bytes
    if is_scattered(problem.axes):
        is_direct = problem.terms <= tuning.direct_terms and not (is_summed and is_half)
        return not is_direct and problem.terms <= tuning.scattered_terms
    length = inner.stretch if inner.stretch > 1 else inner.extent
    if (problem.aligned_width(length) or 1) * problem.term_bytes >= tuning.min_vector_bytes:
        return False
    is_awkward = is_half or problem.terms > inner.terms
    return bool(problem.src) or (is_summed and is_awkward and not _has_faster_rows(problem, gpu))


def _has_faster_rows(problem: KernelProblem, gpu: Gpu) -> bool:
    """Return whether another kernel sums the rows in vectors, or wins by starting sooner."""
    inner, tuning = problem.inner, problem.tuning
    if inner.period > 1 or inner.extent <= tuning.max_run_length:
        return bool(direct.runs_loader(problem))
    if problem.aligned_width(inner.extent) > 1:
        return True
    return problem.terms == inner.terms and problem.read_us(gpu) < tuning.staged_rows_min_us


def _in_blocks(problem: KernelProblem) -> Axes:
    """Return axes that sum only neighbours. Short summed ones become the next one's stretch."""
    axes = [*split_whole_tiles(problem.axes)]
    if problem.terms > problem.tuning.boxed_terms or problem.inner.period > 1:
        return (*axes,)
    joined = axes[:1]
    for axis in axes[1:]:
        if (inner := joined[-1]).only_sums and axis.stretch == 1 and axis.continues(inner):
            extent, shift = axis.extent * inner.extent, axis.shift * inner.extent
            axis = axis._replace(extent=extent, shift=shift, stretch=inner.extent)
            joined[-1] = axis._replace(strides=inner.strides)
        else:
            joined.append(axis)
    return (*joined,)


def _fits(problem: KernelProblem) -> bool:
    axes, big = problem.axes, problem.big
    each_strides = [*zip(*[axis.strides for axis in axes])]
    if problem.src and (big[1], each_strides[1]) != (big[2], each_strides[2]):
        return False  # `grad_x` could not take the weight's place.
    has_whole_blocks = all(axis.shift % axis.stretch == 0 for axis in axes)
    return len(axes) <= MAX_RANK and has_whole_blocks and all(map(can_stage, big, each_strides))


def _box(problem: KernelProblem, gpu: Gpu, nbytes: int) -> list[int]:
    """Give the box short runs in every array first, and then lengthen them."""
    axes, tuning = problem.axes, problem.tuning
    sizes = [each.dtype.size for each in problem.big[:2]]
    elements = boxes.capacity(axes, nbytes // sum(sizes), gpu, tuning)
    orders = [innermost_first(axes, array) for array in range(len(sizes))]
    run_bytes, least = tuning.run_bytes // len(sizes), [1] * len(axes)
    runs = [(order, run_bytes // size) for order, size in zip(orders, sizes)]
    if problem.terms <= tuning.boxed_terms:
        least = [axis.extent if axis.only_sums else axis.stretch for axis in axes]
        runs.append(([out_inner_axis(axes)], WARP))
    for order, size in zip(orders[::-1], sizes[::-1]):
        # Cutting such an axis would leave partial sums, or else sectors that two blocks write.
        inner = axes[order[0]]
        is_odd = inner.extent * size % run_bytes > 0
        if (inner.only_sums or is_odd) and inner.extent * run_bytes <= elements * size:
            runs.append((order, inner.extent))
    runs += [(order, 2 * run_bytes // size) for order, size in zip(orders, sizes)]
    summed_first = sorted(orders, key=lambda order: not axes[order[0]].only_sums)
    return boxes.grown(axes, least, runs + [(order, elements) for order in summed_first], elements)


def _stretches(problem: KernelProblem, lengths: Sequence[int]) -> list[int]:
    """Return how many neighbours are summed on each axis. All but the longest are unrolled."""
    pairs, tuning = zip(problem.axes, lengths), problem.tuning
    found = [length if axis.only_sums else gcd(axis.stretch, length) for axis, length in pairs]
    longest = found.index(max(found))
    room = tuning.boxed_terms // min(found[longest], tuning.staged_step_terms)
    for index, stretch in enumerate(found):
        if index != longest:
            found[index] = stretch if stretch <= room else gcd(stretch, power_of_two(room))
            room //= found[index]
    return found


def _passes(
    problem: KernelProblem, stretches: Sequence[int]
) -> tuple[KernelProblem, KernelProblem | None]:
    """Factor each axis into a sum of neighbours, and the map that remains for a second pass."""
    blocks, rest, stride = list[Axis](), list[Axis](), 1
    for axis, stretch in zip(problem.axes, stretches):
        sums, left = ceil_div(axis.extent, stretch), ceil_div(axis.stretch, stretch)
        blocks.append(Axis(axis.extent, sums, 0, axis.strides, stride, stretch=stretch))
        axis = axis._replace(extent=sums, shift=axis.shift // stretch, stretch=left)
        rest.append(axis._replace(strides=(stride,)).canonical())
        stride *= sums
    if all(axis.is_regular and (axis.extent, axis.shift) == (axis.period, 0) for axis in rest):
        axes = [own._replace(small_stride=axis.small_stride) for own, axis in zip(blocks, rest)]
        return problem._replace(axes=(*axes,)), None
    # The axes must stay as they are, unsimplified, to match the box's lengths.
    first = problem.first_pass((*blocks,))._replace(axes=(*blocks,))
    return first, problem.second_pass(first, (*rest,))
