"""Plans a reduction that may have irregular axes, which only the direct kernel takes.

That suits outputs of few terms, as pads have. Long sums become regular problems instead: one for
each region of an axis, or a first pass that shrinks the input. The constants are estimates.
"""

import math
from collections.abc import Iterator

from tessreduce._core.layout import ceil_div
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch

from ..axes import (
    Axes,
    are_regular,
    big_size,
    most_terms,
    small_size,
    split_whole_blocks,
    two_passes,
)
from ..axis import Axis
from ..regions import Region, gaps, regions_in_order
from .kernels.sum_problem import KernelProblem
from .rules import few_terms, passes, threads

LONG_INNER_BLOCK = 8  # From here on, the threads of a warp would load from too many lines at once.
NARROW_TERMS = 4  # An axis with so few, such as a pad by 3, is cut only to keep a sum accurate.
LONGEST_WAIT_US = 8  # For the slowest thread, besides a fifth of the problem's time.
TRIP_US = 0.6  # What that thread waits for each term.
MARGIN_TERMS = 16  # Those of a padded inner axis come from L1, so many in that time.

Shares = list[tuple[KernelProblem, int]]
"""Problems to run in the place of one, each with its share of the room for scratch."""


def launches(
    problem: KernelProblem, gpu: Gpu, room: int, scratch: dict[str, int]
) -> Iterator[Launch]:
    """They use at most `room` bytes of scratch, whose arrays and sizes are added to `scratch`."""
    if are_regular(problem.axes):
        for launch in passes.launches(problem, gpu, room):
            written = [name for key in ("out", "unweighted_sum") if (name := launch.arrays[key])]
            for name in written if written[0] not in problem.targets else ():
                _reserve(scratch, name, launch.bytes_written // len(written))
            yield launch
    elif shares := _simpler_problems(problem, gpu, room, scratch):
        for each, share in shares:
            yield from launches(each, gpu, share, scratch)
    else:
        yield few_terms.launch(problem, gpu)


def _simpler_problems(
    problem: KernelProblem, gpu: Gpu, room: int, scratch: dict[str, int]
) -> Shares:
    """Empty if the direct kernel does well enough, or nothing else fits."""
    axes, trips = problem.axes, _trips(problem)
    is_late = math.prod(trips) * TRIP_US > LONGEST_WAIT_US + problem.microseconds(gpu) / 5
    is_too_long = most_terms(axes) > threads.MOST_TERMS_PER_THREAD
    is_heavy = is_too_long or big_size(axes) > few_terms.SCATTERED_TERMS * small_size(axes)
    slow = [i for i, axis in enumerate(axes) if _is_slow(axis, i == 0, is_heavy, is_late)]
    monotonic = [i for i, axis in enumerate(axes) if axis.is_monotonic and not axis.is_regular]
    if cuttable := [i for i in slow if i in monotonic]:
        return _by_regions(problem, max(cuttable, key=trips.__getitem__), room)
    if (slow or is_heavy) and (shares := _in_two_passes(problem, room, scratch)):
        return shares
    if is_too_long and monotonic:
        return _by_regions(problem, max(monotonic, key=trips.__getitem__), room)
    return []


def _trips(problem: KernelProblem) -> list[int]:
    """By what each axis multiplies the slowest thread's trips to memory."""
    trips = [axis.terms for axis in problem.axes]
    if few_terms.padded_vectors(problem):
        trips[0] = ceil_div(trips[0], MARGIN_TERMS)
    return trips


def _is_slow(axis: Axis, is_inner: bool, is_heavy: bool, is_late: bool) -> bool:
    """Whether one thread should not add up all of its terms."""
    if (is_inner and axis.stretch >= LONG_INNER_BLOCK) or (is_heavy and axis.stretch > 1):
        return True
    return is_late and axis.terms > NARROW_TERMS


def _by_regions(problem: KernelProblem, index: int, room: int) -> Shares:
    """The largest region of that axis goes first, and the others overlap its end."""
    axis, shares = problem.axes[index], []
    regions = sorted(_cover(axis), key=lambda region: region.start - region.stop)
    for number, region in enumerate(regions):
        own = problem.region(index, region).simplified()
        if not problem.pass_index:  # Else its terms may still be on their way.
            own = own._replace(
                precedes_region=problem.precedes_region or number < len(regions) - 1,
                follows_region=problem.follows_region or number > 0,
            )
        shares.append((own, room * (region.stop - region.start) // axis.extent))
    return shares


def _in_two_passes(problem: KernelProblem, room: int, scratch: dict[str, int]) -> Shares:
    near_terms, near_out = _two_passes(problem.axes)
    first = problem.first_pass(near_terms)
    if first.bytes_written > room or 2 * small_size(near_terms) > big_size(problem.axes):
        return []
    _reserve(scratch, first.target, first.bytes_written)
    share = (room - first.bytes_written) // 2
    return [(first, share), (problem.second_passes(first, near_out)[0], share)]


def _two_passes(axes: Axes) -> tuple[Axes, Axes]:
    """The first sums either the blocks or the whole spans of each axis, whichever leaves less."""
    first, second = [], []
    halfway = [min(axis.span, axis.blocks) for axis in axes]
    for axis, *halves in zip(axes, *two_passes(axes, halfway)):
        if axis.blocks < axis.span:
            halves = [
                own._replace(strides=half.strides, small_stride=half.small_stride)
                for own, half in zip(axis.by_blocks(), halves)
            ]
        first.append(halves[0])
        second.append(halves[1].canonical())
    return tuple(split_whole_blocks(first)), tuple(split_whole_blocks(second))


def _cover(axis: Axis) -> list[Region]:
    """The regions of a monotonic axis, and some with no repeats for the outputs that they miss."""
    found = [*regions_in_order(axis, 0, axis.extent)]
    missed = gaps([(each.src_start, each.src_stop) for each in found], axis.period)
    return found + [Region(0, start, stop - start, repeats=0) for start, stop in missed]


def _reserve(scratch: dict[str, int], name: str, nbytes: int) -> None:
    """Regions share their arrays: a launch that writes one for itself overlaps no other region."""
    scratch[name] = max(scratch.get(name, 0), nbytes)
