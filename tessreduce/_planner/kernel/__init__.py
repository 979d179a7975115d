"""Plans for our own kernels: lists the ways to run a fold, and takes the one that costs least."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from ..._layout import SCRATCH_ALIGNMENT
from ..._problem import Fold
from ..gpu import Gpu
from ..modes import most_terms, round_up
from . import columns, cost, direct, rows
from .launch import Launch
from .task import Task

_Family = Callable[[Task, Gpu, bool], Iterator[cost.Scheme]]
"""Lists its ways to run a task: in one part, or with the flag set in several."""

_FAMILIES: tuple[_Family, ...] = (rows.schemes, columns.schemes, direct.schemes)

_FINISH_MICROSECONDS, _FINISH_PASSES = 1.6, 1.5
"""What later launches take: a small one's time, and so many passes over the scratch."""

_LEAST_FOR_TWO_MICROSECONDS = 1.2 + _FINISH_MICROSECONDS
"""Beyond the time to read the input. A single launch that beats this ends the search."""

_SMALL_SCRATCH_BYTES = 2**18
"""Scalar rows finish this much within 0.2 us of the best, and one kernel then serves all sizes."""

_MOST_SPARED_AXES = 4


class Option(NamedTuple):
    """A first launch. With `periods`, it sums only that far, and other launches finish the job."""

    scheme: cost.Scheme
    periods: tuple[int, ...] | None = None
    scratch_bytes: int = 0

    def microseconds(self, gpu: Gpu) -> float:
        return cost.microseconds(self.scheme.work(), gpu) + self.finish_microseconds(gpu)

    def finish_microseconds(self, gpu: Gpu) -> float:
        if self.periods is None:
            return 0.0
        return _FINISH_MICROSECONDS + _FINISH_PASSES * self.scratch_bytes / gpu.bandwidth


def plan_fold(problem: Fold, gpu: Gpu) -> tuple[Launch, ...]:
    return _plan(Task.of(problem), gpu, scratch_limit(problem))


def scratch_limit(problem: Fold) -> int:
    return problem.grad.nbytes // 8 + 2_000_000


def launches(task: Task, first: Option, gpu: Gpu, spare_bytes: int) -> tuple[Launch, ...]:
    """`first`, and the best way to finish after it."""
    launch = first.scheme.launch()
    if first.periods is None:
        return (launch,)
    scratch_bytes = round_up(first.scratch_bytes, SCRATCH_ALIGNMENT)
    left = task.rest(first.periods, first.scheme.split.parts)
    if scratch_bytes <= _SMALL_SCRATCH_BYTES:
        rest: tuple[Launch, ...] = (_finish(left, gpu),)
    else:
        rest = _plan(left, gpu, spare_bytes - scratch_bytes)
    return (launch._replace(scratch_bytes=scratch_bytes), *rest)


def whole_options(task: Task, gpu: Gpu) -> Iterator[Option]:
    """The ways to do it all in one launch."""
    for schemes in _FAMILIES if most_terms(task.axes) else [direct.schemes]:
        yield from map(Option, schemes(task, gpu, False))


def partial_options(task: Task, gpu: Gpu, spare_bytes: int) -> Iterator[Option]:
    """The first launches that leave far less to do, and room for the scratch of the next."""
    limit = min(spare_bytes * 7 // 8, task.nominal_bytes // 4)
    own = tuple(axis.period for axis in task.axes)
    for periods in _halfway_periods(task) if most_terms(task.axes) else []:
        head = task.head(periods)
        if head.bytes_written > limit:
            continue
        for schemes, in_parts in product(_FAMILIES, [True] if periods == own else [True, False]):
            for scheme in schemes(head, gpu, in_parts):
                if (scratch_bytes := head.bytes_written * scheme.split.parts) <= limit:
                    yield Option(scheme, periods, scratch_bytes)


def _plan(task: Task, gpu: Gpu, spare_bytes: int) -> tuple[Launch, ...]:
    timed = [(option.microseconds(gpu), option) for option in whole_options(task, gpu)]
    least_for_two = _LEAST_FOR_TWO_MICROSECONDS + task.bytes_read / gpu.bandwidth
    if all(microseconds > least_for_two for microseconds, _ in timed):
        options = partial_options(task, gpu, spare_bytes)
        timed += [(option.microseconds(gpu), option) for option in options]
    return launches(task, min(timed, key=itemgetter(0))[1], gpu, spare_bytes)


def _finish(task: Task, gpu: Gpu) -> Launch:
    schemes = rows.scalar_schemes(task, gpu, in_parts=False)
    return min(schemes, key=lambda scheme: cost.microseconds(scheme.work(), gpu)).launch()


def _halfway_periods(task: Task) -> Iterator[tuple[int, ...]]:
    """Where a first launch might stop. Sparing the inner axes makes the line long and flat."""
    axes, width = task.axes, task.width
    step = _MOST_SPARED_AXES if task.is_extreme else 1
    for spared in range(0, min(len(axes), _MOST_SPARED_AXES + 1), step):
        if spared and axes[spared - 1].tiles == 1:
            continue
        periods = [
            axis.extent if index < spared else axis.period for index, axis in enumerate(axes)
        ]
        yield tuple(periods)
        axis, *outer = axes[spared:]
        widening = width // math.gcd(axis.period * axis.stride, width)
        if 1 < widening < axis.tiles and task.big[0].is_aligned(width, *(a.stride for a in outer)):
            periods[spared] *= widening
            yield tuple(periods)
