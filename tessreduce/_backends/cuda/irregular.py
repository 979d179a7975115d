"""Plans a reduction that may have irregular axes, which only the direct kernel takes.

That suits outputs of few terms, as pads have. Long sums become regular problems instead: one for
each region of an axis, or a first pass that shrinks the input. Times are an H200's.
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

LONG_RUN = 40  # Neighbouring terms of one output, past which one thread takes too long over them.
LONG_INNER_BLOCK = 8  # From here on, the threads of a warp would load from too many lines at once.
MANY_TERMS = 24  # For the average output. With more, there are too few threads to fill the GPU.


def launches(
    problem: KernelProblem, gpu: Gpu, room: int, scratch: dict[str, int]
) -> tuple[Launch, ...]:
    """They use at most `room` bytes of scratch, whose arrays and sizes are added to `scratch`."""
    axes = problem.axes
    if are_regular(axes):
        found = tuning.launches(problem, gpu, room)
        for launch in found[:-1]:
            _reserve(scratch, str(launch.arrays["out"]), launch.bytes_written)
        return found
    is_too_long = most_terms(axes) > tuning.MOST_TERMS_PER_THREAD
    is_heavy = is_too_long or big_size(axes) > MANY_TERMS * small_size(axes)
    long = [i for i, axis in enumerate(axes) if _has_long_runs(axis, not i, is_heavy)]
    cuttable = [i for i, axis in enumerate(axes) if axis.is_monotonic and not axis.is_regular]
    if not set(long) & set(cuttable) and (long or is_heavy):
        near_terms, near_out = _two_passes(axes)
        first = problem.first_pass(near_terms)
        if first.bytes_written <= room and 2 * small_size(near_terms) <= big_size(axes):
            _reserve(scratch, first.target, first.bytes_written)
            passes, share = (
                (first, problem.second_pass(first, near_out)),
                (room - first.bytes_written) // 2,
            )
            return tuple(
                launch for each in passes for launch in launches(each, gpu, share, scratch)
            )
    if candidates := [i for i in cuttable if i in long] or cuttable * is_too_long:
        index = max(candidates, key=lambda i: axes[i].terms)
        return tuple(
            launch
            for region in _cover(axes[index])
            for share in [room * (region.stop - region.start) // axes[index].extent]
            for launch in launches(problem.part(index, region).simplified(), gpu, share, scratch)
        )
    return (tuning.direct_launch(problem, gpu),)


def _has_long_runs(axis: Axis, is_inner: bool, is_heavy: bool) -> bool:
    if axis.stretch > 1 and (is_heavy or (is_inner and axis.stretch >= LONG_INNER_BLOCK)):
        return True
    return (axis.stretch if axis.is_periodic else axis.terms) > LONG_RUN


def _two_passes(axes: Axes) -> tuple[Axes, Axes]:
    """The first sums either the blocks or the whole spans of each axis, whichever leaves less."""
    halfway = [min(axis.span, axis.blocks) for axis in axes]
    first, second = map(list, two_passes(axes, halfway))
    for index, axis in enumerate(axes):
        if axis.blocks < axis.span:
            for own, half in zip((first, second), axis.by_blocks()):
                own[index] = half._replace(
                    strides=own[index].strides, small_stride=own[index].small_stride
                )
        second[index] = second[index].canonical()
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
