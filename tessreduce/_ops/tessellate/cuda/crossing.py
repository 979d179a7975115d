"""Plans two sums of `grad` along different axes as one launch of the cross kernel, if that pays.

Both sums leave partials, so the choice is of the axes and the threads that leave the fewest.
"""

import math
from collections.abc import Iterator

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout, ceil_div, next_power_of_two, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.vectors import Access

from ..axes import Axes, are_regular, big_size, small_size, two_passes
from ..problems import Reduce, Source
from .kernels import cross
from .kernels.cross import GRAD_X, SECOND, Target, Teams
from .kernels.reduce import WARP
from .kernels.sum_problem import KernelProblem, Stages
from .rules.threads import MOST_TERMS_PER_THREAD

# Beside each constant is the most that another value costs on an H200, on some 20 layers.
ITEMS = 4  # Of a thread in a team of rows. 2: +46%. 8: +49%, as it spills.
LANE_ITEMS = 2  # And in a team of lanes. 1: +4%.
SUM_BYTES = 16  # Of an item in a team of rows. 32: +10%, and twice the partials.
LOAD_BYTES = 128  # That a thread has in flight. 256 spill: +19%. Prefetching to L2 costs 20%.
SATURATING = 0.8  # The share of a wave that keeps memory busy. 0.6: +8%. 0.4: +59%.
SECOND_PASS_COST = 2.5  # Of a pass for each sum, in reads of `grad`. 1.5: +13%.
PARTIALS_COST = 2  # They are written, then read. 1 and 4 do as well.
LEAST_US = 1.5  # An estimate: just above this size, a second pass from L2 is about as fast.

# Limits.
LEAST_LANES = 8  # They read a whole cache line.
LEAST_VECTOR_BYTES = 4
MOST_STEPS_AT_ONCE = 4
_SHARED_BYTES = 48 * 1024


def stages(problem: Reduce, second: Source, name: str, gpu: Gpu, room: int) -> Stages | None:
    """`second` is the result called `name`: "grad_bias", or a broadcast "grad_x"."""
    grad, wide, sums_grad_x = problem.grad, problem.accumulator, name == "grad_x"
    sums, is_whole = _second_sums(second, grad, wide)
    if sums_grad_x:
        problem = problem._replace(grad_x=grad.dense_like(grad.dtype))  # to number the elements
    whole = KernelProblem.of(problem, sums.broadcast_to(grad.shape))
    if whole.microseconds(gpu) < LEAST_US or not are_regular(whole.axes):
        return None

    def partials(teams: Teams) -> tuple[int, int]:
        """The bytes of each sum's, or 0 if the launch finishes it."""
        first = 0 if _finishes_first(whole, teams) else math.prod(teams.first_periods)
        count = math.prod(teams.second_partials)
        return first * wide.size, 0 if count == 1 and is_whole else count * sums.size * wide.size

    def cost(teams: Teams) -> float:
        return whole.bytes_read / _busy(teams, gpu) + PARTIALS_COST * sum(partials(teams))

    fitting = [teams for teams in _candidates(whole, gpu) if sum(partials(teams)) <= room]
    teams = min(fitting, key=cost, default=None)
    if teams is None or cost(teams) > whole.bytes_read + SECOND_PASS_COST * grad.nbytes:
        return None
    first, other = (
        Target("out", whole.out.dtype, problem.out.size),
        Target(name, sums.dtype, sums.size),
    )
    (first_bytes, other_bytes), rest, scratch = partials(teams), [], {}
    if first_bytes:
        teams, first, finishing = _with_partials(whole, teams)
        scratch[first.name] = first_bytes
        rest.append(finishing)
    if other_bytes:
        other = Target(f"partials_{name}", wide, sums.size)
        shape = math.prod(teams.second_partials), *sums.shape
        layout = Layout(shape, (sums.size, *sums.strides), wide, grad.device)
        scratch[other.name] = other_bytes
        rest.append(KernelProblem.finishing(layout, other.name, second, name))
    steps_at_once = _steps_at_once(whole, teams, sums_grad_x)
    launch = cross.launch(whole, teams, steps_at_once, first, other, sums_grad_x)
    return Stages([launch, *rest], scratch)


def _second_sums(second: Source, grad: Layout, wide: DType) -> tuple[Layout, bool]:
    """The sums along the axes where it broadcasts, and whether they are the result itself."""
    periods, layout = second.index_map.periods, second.layout
    kept = tuple([1 if period == 1 else extent for extent, period in zip(grad.shape, periods)])
    if kept == periods:
        return layout.broadcast_to(periods), True
    return grad.dense_like(wide, kept), False


def _candidates(problem: KernelProblem, gpu: Gpu) -> Iterator[Teams]:
    axes = _with_long_inner_axis(problem)
    if not (width := _width(problem, axes)):
        return
    summed = [index for index, axis in enumerate(axes) if not axis.strides[SECOND]]
    for across in [0] if 0 in summed else summed:
        others = [index for index in range(len(axes)) if index != across]
        for along in [index for index in others if axes[index].tiles > 1] or others[:1]:
            yield from _teams(axes, width, across, along, gpu)


def _with_long_inner_axis(problem: KernelProblem) -> Axes:
    """A short one, such as a 3 x 3 kernel's, is kept and joined to the next."""
    (inner, *outer), width = problem.axes, problem.width
    while outer and outer[0].continues(inner):
        if inner.extent % width == 0 and inner.extent >= LEAST_LANES * width:
            break
        joined = outer.pop(0)
        period = inner.extent * min(joined.period, joined.extent)
        inner = inner._replace(extent=inner.extent * joined.extent, period=period)
    return inner, *outer


def _width(problem: KernelProblem, axes: Axes) -> int:
    """Of the widest vectors that every big array has whole and aligned, or 0 if too narrow."""
    width, size = problem.width, problem.big[0].dtype.size
    if axes[0].period > 1 and axes[0].strides[SECOND]:
        width = min(width, SUM_BYTES // problem.sum.size)
    while width and width * size >= min(LEAST_VECTOR_BYTES, problem.width * size):
        strides = zip(problem.big[:SECOND], zip(*[axis.strides for axis in axes]))
        grad, weight, grad_x = (operand.access(width, *each) for operand, each in strides)
        is_dense = axes[0].stride == axes[0].strides[GRAD_X] == 1 and axes[0].extent % width == 0
        if is_dense and grad is grad_x is Access.ALIGNED and weight in (grad, Access.SAME):
            return width
        width //= 2
    return 0


def _teams(axes: Axes, width: int, across: int, along: int, gpu: Gpu) -> Iterator[Teams]:
    """Those worth trying, which differ in how many threads share the step axis."""
    inner, extent = axes[0], axes[across].extent
    vectors, collapses = inner.extent // width, across > 0 and inner.period == 1
    if across == 0:
        items, rows = min(ceil_div(vectors, WARP), LANE_ITEMS), 1
        lanes = min(next_power_of_two(ceil_div(vectors, items)), WARP)
    else:
        items = min(extent, ITEMS)
        rows = ceil_div(extent, items)
        lanes = _lanes(vectors, rows if not collapses else 1)
        rows = ceil_div(rows, ceil_div(rows, cross.THREADS // lanes))
    unit = axes[along].period
    if along == 0:
        unit = lanes * width if collapses else math.lcm(unit, width)
    tiles = ceil_div(axes[along].extent, unit)

    def shared_by(sharers: int) -> Teams:
        periods = [axis.extent for axis in axes]
        periods[along] = min(unit * sharers, periods[along])
        own = tuple([axis._replace(period=period) for axis, period in zip(axes, periods)])
        return Teams(own, width, across, along, lanes, rows, items, collapses)

    least = ceil_div(tiles * (width if collapses else 1), MOST_TERMS_PER_THREAD)
    filling = _resident(gpu) * tiles // shared_by(tiles).threads
    for sharers in {1, 2, 3, 4, filling // 2, filling, 2 * filling, 4 * filling}:
        yield shared_by(min(max(sharers, least), tiles))


def _lanes(vectors: int, rows: int) -> int:
    """A warp of them, or fewer to fit that many rows in a block or to leave fewer idle."""
    most = min(next_power_of_two(vectors), WARP)
    fitting = power_of_two(cross.THREADS // rows)
    most = min(most, fitting) if fitting >= LEAST_LANES else most
    choices = [lanes for lanes in (LEAST_LANES, 2 * LEAST_LANES) if lanes < most] + [most]
    return max(choices, key=lambda lanes: (round(8 * vectors / round_up(vectors, lanes)), lanes))


def _resident(gpu: Gpu) -> int:
    return gpu.multiprocessors * cross.BLOCKS * cross.THREADS


def _busy(teams: Teams, gpu: Gpu) -> float:
    """The share of its time for which a launch keeps memory busy. A thin last wave does not."""
    waves = teams.threads / teams.block * cross.THREADS / _resident(gpu)
    return waves / (math.floor(waves) + (waves % 1 and max(waves % 1, SATURATING)))


def _steps_at_once(problem: KernelProblem, teams: Teams, sums_grad_x: bool) -> int:
    loaded = teams.items * teams.width * problem.big[0].dtype.size * (1 if sums_grad_x else 2)
    shared = teams.shared_bytes(problem.sum) or 1
    fitting = min(LOAD_BYTES // loaded, _SHARED_BYTES // shared, MOST_STEPS_AT_ONCE)
    return power_of_two(min(fitting, teams.axes[teams.along].tiles))


def _finishes_first(problem: KernelProblem, teams: Teams) -> bool:
    wanted = [(axis.period, 0) for axis in problem.axes]
    found = [*zip(teams.first_periods, [axis.shift for axis in problem.axes])]
    return teams.collapses and found == wanted


def _with_partials(problem: KernelProblem, teams: Teams) -> tuple[Teams, Target, KernelProblem]:
    """The teams that write the first sum's partials, their array, and what finishes them."""
    (inner, *outer), spared = teams.first_periods, len(problem.axes) - len(teams.axes)
    periods = [axis.extent for axis in problem.axes[:spared]]
    periods += [inner // big_size(problem.axes[:spared]), *outer]
    near_terms, near_out = two_passes(problem.axes, periods)
    strides = [1, *[axis.small_stride for axis in near_terms[spared + 1 :]]]
    axes = [axis._replace(small_stride=stride) for axis, stride in zip(teams.axes, strides)]
    first = problem.first_pass(near_terms)
    target = Target(first.target, problem.sum, small_size(near_terms))
    return teams._replace(axes=(*axes,)), target, problem.second_passes(first, near_out)[0]
