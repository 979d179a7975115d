"""Plans for our own kernels: lists the ways to run a fold, and takes the one that costs least."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..._problem import Fold
from ..gpu import Gpu
from ..modes import most_terms, round_up
from . import columns, cost, direct, rows
from .launch import Launch
from .task import Task

_FAMILIES = (rows, columns, direct)

SCRATCH_ALIGNMENT = 256


class _Option(NamedTuple):
    """A first launch. With `periods`, it sums only that far, and other launches finish the job."""

    scheme: cost.Scheme
    periods: tuple[int, ...] | None = None
    scratch_bytes: int = 0

    def microseconds(self, gpu: Gpu) -> float:
        rest = 1.4 + 2.5 * self.scratch_bytes / gpu.bandwidth if self.periods else 0
        return cost.microseconds(self.scheme.work(), gpu) + rest


def plan_fold(problem: Fold, gpu: Gpu) -> tuple[Launch, ...]:
    return _plan(Task.of(problem), gpu, problem.grad.nbytes // 8 + 2**21)


def _plan(task: Task, gpu: Gpu, scratch_limit: int) -> tuple[Launch, ...]:
    best = min(_options(task, gpu, scratch_limit), key=lambda option: option.microseconds(gpu))
    return _follow(task, best, gpu, scratch_limit)


def _follow(task: Task, option: _Option, gpu: Gpu, scratch_limit: int) -> tuple[Launch, ...]:
    launch = option.scheme.launch()
    if option.periods is None:
        return (launch,)
    scratch_bytes = round_up(option.scratch_bytes, SCRATCH_ALIGNMENT)
    rest = _plan(task.rest(option.periods, option.scheme.splits), gpu, scratch_limit - scratch_bytes)
    return (launch._replace(scratch_bytes=scratch_bytes), *rest)


def _options(task: Task, gpu: Gpu, scratch_limit: int) -> Iterator[_Option]:
    if most_terms(task.axes) == 0:
        yield from map(_Option, direct.schemes(task, gpu, False))
        return
    for family in _FAMILIES:
        yield from map(_Option, family.schemes(task, gpu, False))
    limit = min(scratch_limit * 7 // 8, task.nominal_bytes // 4)
    own = tuple(axis.period for axis in task.axes)
    for periods in _halfway_periods(task):
        head = task.head(periods)
        if head.bytes_written > limit:
            continue
        for family in _FAMILIES:
            for split in (True,) if periods == own else (True, False):
                for scheme in family.schemes(head, gpu, split):
                    if (scratch_bytes := head.bytes_written * scheme.splits) <= limit:
                        yield _Option(scheme, periods, scratch_bytes)


def _halfway_periods(task: Task) -> Iterator[tuple[int, ...]]:
    """Where a first launch might stop. Sparing the inner axes makes the line long and flat."""
    axes, width = task.axes, task.width
    for spared in range(min(len(axes), 5)):
        if spared and axes[spared - 1].tiles == 1:
            continue
        periods = [axis.extent if index < spared else axis.period for index, axis in enumerate(axes)]
        yield tuple(periods)
        axis, *outer = axes[spared:]
        widening = width // math.gcd(axis.period * axis.stride, width)
        if 1 < widening < axis.tiles and task.big[0].is_aligned(width, *(a.stride for a in outer)):
            periods[spared] *= widening
            yield tuple(periods)
