"""Plans two sums of `grad` along different axes as one launch of the cross kernel, if that pays.

Both sums leave partials, so the choice is of the axes and the threads that leave the fewest.
"""

import math
from collections.abc import Iterator

from ..._core.axes import Axes, are_regular, big_size, small_size, two_passes
from ..._core.layout import Layout, ceil_div, next_power_of_two, pad_rank, power_of_two
from ..._core.problem import Reduce, Source
from ..._core.program import Gpu
from . import tuning
from .kernels import cross
from .kernels.cross import GRAD_X, SECOND, Target, Teams
from .kernels.problem import KernelProblem, Stages
from .kernels.reduce import WARP
from .kernels.vectors import Access

# Beside each constant is the most that another value costs on an H200, on some 40 layers.
ITEMS = 4  # Of a thread in a team of rows. 2: +14%. 8: +44%, as it spills.
LANE_ITEMS = 2  # And in a team of lanes. 1: +3%.
SUM_BYTES = 16  # Of an item in a team of rows. 32: +10%, and twice the partials.
LOAD_BYTES = 128  # That a thread has in flight. 256 spill: +19%. Prefetching to L2 costs 20%.
SATURATING = 0.8  # The share of a wave that keeps memory busy. 0.4: +59%.
SECOND_PASS_COST = 2.5  # Of a pass for each sum, in reads of `grad`. 1.5: +24%.
PARTIALS_COST = 2  # They are written, then read.
LEAST_US = 1.5  # Below this size `grad` is still in L2 for a second pass, which is as fast.

# Limits.
LEAST_LANES = 8  # They read a whole cache line.
LEAST_VECTOR_BYTES = 4
MOST_STEPS_AT_ONCE = 4
_SHARED_BYTES = 48 * 1024


def stages(problem: Reduce, second: Source, name: str, gpu: Gpu, room: int) -> Stages | None:
    """`second` is the result called `name`: "grad_bias", or a broadcast "grad_x"."""
    grad, wide = problem.grad, problem.accumulator
    periods = second.index_map.periods
    kept = tuple([1 if period == 1 else extent for extent, period in zip(grad.shape, periods)])
    sums = second.layout._replace(shape=periods, strides=pad_rank(second.layout.strides, len(kept)))
    sums = sums if kept == periods else grad.dense_like(wide, kept)
    if name == "grad_x":
        problem = problem._replace(grad_x=grad.dense_like(grad.dtype))
    whole = KernelProblem.of(problem, sums.broadcast_to(grad.shape))
    if tuning.microseconds(whole, gpu) < LEAST_US or not are_regular(whole.axes):
        return None

    def leftovers(option: tuple[Teams, int]) -> tuple[int, int]:
        """The elements of each sum's partials, or 0 if it is finished."""
        teams = option[0]
        first = 0 if _finishes_first(whole, teams) else math.prod(teams.first_periods)
        count = math.prod(teams.second_partials)
        return first, 0 if count == 1 and kept == periods else count * sums.size

    def cost(option: tuple[Teams, int]) -> float:
        partials = sum(leftovers(option)) * wide.size
        return whole.bytes_read / _busy(option[0], gpu) + PARTIALS_COST * partials

    options = [each for each in _options(whole, gpu) if sum(leftovers(each)) * wide.size <= room]
    best = min(options, key=cost, default=None)
    if best is None or cost(best) > whole.bytes_read + SECOND_PASS_COST * grad.nbytes:
        return None
    teams, spared = best
    sizes, rest = leftovers(best), []
    first = Target("out", whole.out.dtype, small_size(whole.axes))
    if sizes[0]:
        teams, first, finishing = _with_partials(whole, teams, spared)
        rest.append(finishing)
    target = Target(name, sums.dtype, sums.size)
    if sizes[1]:
        target = Target(f"partials_{name}", wide, sums.size)
        shape, strides = (sizes[1] // sums.size, *kept), (sums.size, *sums.strides)
        partials = Layout(shape, strides, wide, grad.device)
        rest.append(KernelProblem.finishing(partials, target.name, second, name))
    launch = cross.launch(
        whole, teams, _steps_at_once(whole, teams, name), first, target, name == "grad_x"
    )
    names = first.name, target.name
    return Stages([launch, *rest], {k: size * wide.size for k, size in zip(names, sizes) if size})


def _options(problem: KernelProblem, gpu: Gpu) -> Iterator[tuple[Teams, int]]:
    """Each with how many short inner axes its first has taken in."""
    axes, spared = _with_long_inner_axis(problem)
    if not (width := _width(problem, axes)):
        return
    summed = [index for index, axis in enumerate(axes) if not axis.strides[SECOND]]
    for across in [0] if 0 in summed else summed:
        others = [index for index in range(len(axes)) if index != across]
        for along in [index for index in others if axes[index].tiles > 1] or others[:1]:
            for teams in _teams(axes, width, across, along, gpu):
                yield teams, spared


def _with_long_inner_axis(problem: KernelProblem) -> tuple[Axes, int]:
    """A short one, such as a 3 x 3 kernel's, is kept and joined to the next."""
    (inner, *outer), width = problem.axes, problem.width
    while outer and outer[0].continues(inner):
        if inner.extent % width == 0 and inner.extent >= LEAST_LANES * width:
            break
        joined = outer.pop(0)
        period = inner.extent * min(joined.period, joined.extent)
        inner = inner._replace(extent=inner.extent * joined.extent, period=period)
    return (inner, *outer), len(problem.axes) - len(outer) - 1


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

    least = ceil_div(tiles * (width if collapses else 1), tuning.MOST_TERMS_PER_THREAD)
    filling = _resident(gpu) * tiles // shared_by(tiles).threads
    for sharers in {1, 2, 3, 4, filling // 2, filling, 2 * filling, 4 * filling}:
        yield shared_by(min(max(sharers, least), tiles))


def _lanes(vectors: int, rows: int) -> int:
    """A warp of them, or fewer to fit that many rows in a block or to leave fewer idle."""
    most = min(next_power_of_two(vectors), WARP)
    fitting = power_of_two(cross.THREADS // rows)
    most = min(most, fitting) if fitting >= LEAST_LANES else most
    choices = [lanes for lanes in (8, 16) if LEAST_LANES <= lanes < most] + [most]
    return max(
        choices, key=lambda lanes: (round(8 * vectors / lanes / ceil_div(vectors, lanes)), lanes)
    )


def _resident(gpu: Gpu) -> int:
    return gpu.multiprocessors * cross.BLOCKS * cross.THREADS


def _busy(teams: Teams, gpu: Gpu) -> float:
    """The share of its time for which a launch keeps memory busy. A thin last wave does not."""
    waves = teams.threads / teams.block * cross.THREADS / _resident(gpu)
    return waves / (math.floor(waves) + (waves % 1 and max(waves % 1, SATURATING)))


def _steps_at_once(problem: KernelProblem, teams: Teams, name: str) -> int:
    loaded = teams.items * teams.width * problem.big[0].dtype.size * (1 if name == "grad_x" else 2)
    shared = 2 * cross.THREADS * teams.width * problem.sum.size if teams.across else 1
    fitting = min(LOAD_BYTES // loaded, _SHARED_BYTES // shared, MOST_STEPS_AT_ONCE)
    return power_of_two(min(fitting, teams.axes[teams.along].tiles))


def _finishes_first(problem: KernelProblem, teams: Teams) -> bool:
    wanted = [(axis.period, 0) for axis in problem.axes]
    found = [*zip(teams.first_periods, [axis.shift for axis in problem.axes])]
    return teams.collapses and found == wanted


def _with_partials(
    problem: KernelProblem, teams: Teams, spared: int
) -> tuple[Teams, Target, KernelProblem]:
    """The teams that write the first sum's partials, their array, and what finishes them."""
    inner, *outer = teams.first_periods
    periods = [axis.extent for axis in problem.axes[:spared]]
    periods += [inner // big_size(problem.axes[:spared]), *outer]
    near_terms, near_out = two_passes(problem.axes, periods)
    strides = [1, *[axis.small_stride for axis in near_terms[spared + 1 :]]]
    axes = [axis._replace(small_stride=stride) for axis, stride in zip(teams.axes, strides)]
    first = problem.first_pass(near_terms)
    target = Target(first.target, problem.sum, small_size(near_terms))
    return teams._replace(axes=(*axes,)), target, problem.second_passes(first, near_out)[0]
