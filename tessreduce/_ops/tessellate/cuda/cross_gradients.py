"""Plans two sums of `grad` along different axes as one launch of the cross kernel, if that pays.

Both leave partial sums, so this picks the axes and the thread groups that leave the fewest.
"""

import math
from collections.abc import Iterator

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout, ceil_div, next_power_of_two, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import lcm
from tessreduce._runtime.cuda.hardware import SHARED_BYTES, WARP
from tessreduce._runtime.cuda.vectors import Access

from ..axes import Axes, are_regular, big_size, small_size, two_passes
from ..problems import Reduce, Source
from ..tuning import Tuning
from .kernels import cross
from .kernels.cross import GRAD_X, SECOND, Groups, Target
from .kernels.sum_problem import KernelProblem, Stages


def cross_stages(
    problem: Reduce, second: Source, name: str, gpu: Gpu, tuning: Tuning, budget: int
) -> Stages | None:
    """`second` is the result called `name`: "grad_bias", or a broadcast "grad_x"."""
    grad, wide, sums_grad_x = problem.grad, problem.accumulator, name == "grad_x"
    sums, is_whole = _second_sums(second, grad, wide)
    if sums_grad_x:
        problem = problem._replace(grad_x=grad.dense_like(grad.dtype))  # It numbers the elements.
    whole = KernelProblem.of(problem, tuning, sums.broadcast_to(grad.shape))
    if whole.read_us(gpu) < tuning.cross_min_us or not are_regular(whole.axes):
        return None

    def scratch_bytes(groups: Groups) -> tuple[int, int]:
        """Return the bytes of each result's partial sums, or 0 if the launch finishes it."""
        first = 0 if _finishes_first(whole, groups) else math.prod(groups.first_periods)
        count = math.prod(groups.second_partials)
        return first * wide.size, 0 if count == 1 and is_whole else count * sums.size * wide.size

    def cost(groups: Groups) -> float:
        extra = tuning.partial_sums_cost * sum(scratch_bytes(groups))
        return whole.bytes_read / _busy_fraction(groups, gpu, tuning) + extra

    fitting = [each for each in _candidates(whole, gpu) if sum(scratch_bytes(each)) <= budget]
    groups = min(fitting, key=cost, default=None)
    separate = whole.bytes_read + tuning.separate_passes_cost * grad.nbytes
    if groups is None or cost(groups) > separate:
        return None
    first = Target("out", whole.out.dtype, problem.out.size)
    other = Target(name, sums.dtype, sums.size)
    (first_bytes, other_bytes), rest, scratch = scratch_bytes(groups), [], {}
    if first_bytes:
        groups, first, finishing = _via_scratch(whole, groups)
        scratch[first.name] = first_bytes
        rest.append(finishing)
    if other_bytes:
        other = Target(f"partials_{name}", wide, sums.size)
        shape = math.prod(groups.second_partials), *sums.shape
        layout = Layout(shape, (sums.size, *sums.strides), wide, grad.device)
        scratch[other.name] = other_bytes
        rest.append(whole.finishing(layout, other.name, second, name))
    steps = _steps_at_once(whole, groups, sums_grad_x)
    return Stages([cross.launch(whole, groups, steps, first, other, sums_grad_x), *rest], scratch)


def _second_sums(second: Source, grad: Layout, wide: DType) -> tuple[Layout, bool]:
    """Return the layout of the sums along its broadcast axes, and whether they are final."""
    periods, layout = second.index_map.periods, second.layout
    kept = tuple([1 if period == 1 else extent for extent, period in zip(grad.shape, periods)])
    if kept == periods:
        return layout.broadcast_to(periods), True
    return grad.dense_like(wide, kept), False


def _candidates(problem: KernelProblem, gpu: Gpu) -> Iterator[Groups]:
    axes = _with_long_inner_axis(problem)
    if not (width := _width(problem, axes)):
        return
    summed = [index for index, axis in enumerate(axes) if not axis.strides[SECOND]]
    for across in [0] if 0 in summed else summed:
        others = [index for index in range(len(axes)) if index != across]
        for along in [index for index in others if axes[index].tiles > 1] or others[:1]:
            yield from _groups(axes, width, across, along, gpu, problem.tuning)


def _with_long_inner_axis(problem: KernelProblem) -> Axes:
    """Join a short inner axis, such as a 3 x 3 filter's, to the next one without summing it."""
    (inner, *outer), width = problem.axes, problem.width
    while outer and outer[0].continues(inner):
        if inner.extent % width == 0 and inner.extent >= problem.tuning.cross_min_lanes * width:
            break
        joined = outer.pop(0)
        period = inner.extent * min(joined.period, joined.extent)
        inner = inner._replace(extent=inner.extent * joined.extent, period=period)
    return inner, *outer


def _width(problem: KernelProblem, axes: Axes) -> int:
    """Return the widest vector that is aligned in every big array, or 0 if it is too narrow."""
    width, size, tuning = problem.width, problem.term_bytes, problem.tuning
    if axes[0].period > 1 and axes[0].strides[SECOND]:
        width = min(width, tuning.cross_item_bytes // problem.sum.size)
    while width and width * size >= min(tuning.cross_min_vector_bytes, problem.width * size):
        strides = zip(problem.big[:SECOND], zip(*[axis.strides for axis in axes]))
        grad, weight, grad_x = (operand.access(width, *each) for operand, each in strides)
        is_dense = axes[0].stride == axes[0].strides[GRAD_X] == 1 and axes[0].extent % width == 0
        if is_dense and grad is grad_x is Access.ALIGNED and weight in (grad, Access.SAME):
            return width
        width //= 2
    return 0


def _groups(
    axes: Axes, width: int, across: int, along: int, gpu: Gpu, tuning: Tuning
) -> Iterator[Groups]:
    """Yield candidates, which differ in how many threads share the step axis."""
    inner, extent, block_size = axes[0], axes[across].extent, tuning.cross_block_size
    vectors, collapses = inner.extent // width, across > 0 and inner.period == 1
    if across == 0:
        items, rows = min(ceil_div(vectors, WARP), tuning.cross_lane_items), 1
        lanes = min(next_power_of_two(ceil_div(vectors, items)), WARP)
    else:
        items = min(extent, tuning.cross_row_items)
        rows = ceil_div(extent, items)
        lanes = _lanes(vectors, 1 if collapses else rows, tuning)
        rows = ceil_div(rows, ceil_div(rows, block_size // lanes))
    unit = axes[along].period
    if along == 0:
        unit = lanes * width if collapses else lcm(unit, width)
    tiles = ceil_div(axes[along].extent, unit)

    def shared_by(threads: int) -> Groups:
        periods = [axis.extent for axis in axes]
        periods[along] = min(unit * threads, periods[along])
        own = tuple([axis._replace(period=period) for axis, period in zip(axes, periods)])
        return Groups(own, width, across, along, lanes, rows, items, collapses, block_size)

    least = ceil_div(tiles * (width if collapses else 1), tuning.max_terms_per_thread)
    resident = gpu.multiprocessors * tuning.cross_blocks_per_sm * block_size
    filling = resident * tiles // shared_by(tiles).threads
    for threads in {1, 2, 3, 4, filling // 2, filling, 2 * filling, 4 * filling}:
        yield shared_by(min(max(threads, least), tiles))


def _lanes(vectors: int, rows: int, tuning: Tuning) -> int:
    """Return a warp's lanes, or fewer to fit `rows` in a block or to leave fewer idle."""
    least, most = tuning.cross_min_lanes, min(next_power_of_two(vectors), WARP)
    fitting = power_of_two(tuning.cross_block_size // rows)
    most = min(most, fitting) if fitting >= least else most
    choices = [lanes for lanes in (least, 2 * least) if lanes < most] + [most]
    return max(choices, key=lambda lanes: (round(8 * vectors / round_up(vectors, lanes)), lanes))


def _busy_fraction(groups: Groups, gpu: Gpu, tuning: Tuning) -> float:
    """A thin last wave does not keep memory busy."""
    waves = groups.threads / groups.block / (gpu.multiprocessors * tuning.cross_blocks_per_sm)
    last_wave = waves % 1 and max(waves % 1, tuning.saturating_wave_fraction)
    return waves / (math.floor(waves) + last_wave)


def _steps_at_once(problem: KernelProblem, groups: Groups, sums_grad_x: bool) -> int:
    loaded = groups.items * groups.width * problem.term_bytes * (1 if sums_grad_x else 2)
    shared, tuning = groups.shared_bytes(problem.sum) or 1, problem.tuning
    fitting = min(tuning.cross_load_bytes // loaded, SHARED_BYTES // shared)
    return power_of_two(min(fitting, tuning.cross_max_steps, groups.axes[groups.along].tiles))


def _finishes_first(problem: KernelProblem, groups: Groups) -> bool:
    wanted = [(axis.period, 0) for axis in problem.axes]
    found = [*zip(groups.first_periods, [axis.shift for axis in problem.axes])]
    return groups.collapses and found == wanted


def _via_scratch(problem: KernelProblem, groups: Groups) -> tuple[Groups, Target, KernelProblem]:
    """Send the first sum to scratch. Returns the new groups, that array and the second pass."""
    (inner, *outer), joined = groups.first_periods, len(problem.axes) - len(groups.axes)
    periods = [axis.extent for axis in problem.axes[:joined]]
    periods += [inner // big_size(problem.axes[:joined]), *outer]
    first_axes, second_axes = two_passes(problem.axes, periods)
    strides = [1, *[axis.small_stride for axis in first_axes[joined + 1 :]]]
    axes = [axis._replace(small_stride=stride) for axis, stride in zip(groups.axes, strides)]
    first = problem.first_pass(first_axes)
    target = Target(first.target, problem.sum, small_size(first_axes))
    return groups._replace(axes=(*axes,)), target, problem.second_pass(first, second_axes)
