"""Plans a reduction that may have irregular axes, which only the direct kernel takes.

That suits outputs of few terms, as pads have. Long sums become regular problems instead: one for
each region of an axis, or a first pass that shrinks the input.
"""

from collections.abc import Iterator

from ..._core.axes import (
    Axes,
    are_regular,
    big_size,
    most_terms,
    small_size,
    split_whole_blocks,
    two_passes,
)
from ..._core.axis import Axis
from ..._core.program import Gpu
from ..._core.regions import Region, runs
from . import tuning
from .kernels.problem import KernelProblem
from .launch import Launch

LONG_RUN = 40  # Neighbouring terms that one thread may add. 4: +130% on an edge pad by 8.
LONG_INNER_BLOCK = 8  # From here on, the threads of a warp would load from too many lines at once.


def launches(
    problem: KernelProblem, gpu: Gpu, room: int, scratch: dict[str, int]
) -> Iterator[Launch]:
    """They use at most `room` bytes of scratch, whose arrays and sizes are added to `scratch`."""
    if are_regular(problem.axes):
        *firsts, last = tuning.launches(problem, gpu, room)
        for launch in firsts:
            _reserve(scratch, str(launch.arrays["out"]), launch.bytes_written)
        yield from (*firsts, last)
    elif smaller := _simpler_problems(problem, room, scratch):
        for each, share in smaller:
            yield from launches(each, gpu, share, scratch)
    else:
        yield tuning.direct_launch(problem, gpu)


def _simpler_problems(
    problem: KernelProblem, room: int, scratch: dict[str, int]
) -> list[tuple[KernelProblem, int]]:
    """Those to run in its place, each with its share of the room. Empty if it runs as it is."""
    axes = problem.axes
    is_too_long = most_terms(axes) > tuning.MOST_TERMS_PER_THREAD
    is_heavy = is_too_long or big_size(axes) > tuning.SCATTERED_TERMS * small_size(axes)
    long = {i for i, axis in enumerate(axes) if _has_long_runs(axis, not i, is_heavy)}
    cuttable = {i for i, axis in enumerate(axes) if axis.is_monotonic and not axis.is_regular}
    if (long or is_heavy) and not long & cuttable:
        near_terms, near_out = _two_passes(axes)
        first = problem.first_pass(near_terms)
        if first.bytes_written <= room and 2 * small_size(near_terms) <= big_size(axes):
            _reserve(scratch, first.target, first.bytes_written)
            share = (room - first.bytes_written) // 2
            return [(first, share), (problem.second_pass(first, near_out), share)]
    if not (long & cuttable or (is_too_long and cuttable)):
        return []
    index = max(sorted(long & cuttable or cuttable), key=lambda i: axes[i].terms)
    return [
        (problem.part(index, run).simplified(), room * (run.stop - run.start) // axes[index].extent)
        for run in _cover(axes[index])
    ]


def _has_long_runs(axis: Axis, is_inner: bool, is_heavy: bool) -> bool:
    if axis.stretch > 1 and (is_heavy or (is_inner and axis.stretch >= LONG_INNER_BLOCK)):
        return True
    return (axis.stretch if axis.is_periodic else axis.terms) > LONG_RUN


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


def _cover(axis: Axis) -> Iterator[Region]:
    """The runs of a monotonic axis, and regions with no repeats for the outputs that they miss."""
    done = 0
    for run in (*runs(axis, 0, axis.extent), Region(0, axis.period, 0)):
        if done < run.src_start:
            yield Region(0, done, run.src_start - done, repeats=0)
        if run.length:
            yield run
        done = run.src_stop


def _reserve(scratch: dict[str, int], name: str, nbytes: int) -> None:
    """Regions run one after another, so they share their arrays."""
    scratch[name] = max(scratch.get(name, 0), nbytes)
