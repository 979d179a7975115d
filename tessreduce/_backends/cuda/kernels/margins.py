"""A padded inner axis, as its middle and the `Margins` of `margins.cuh`."""

from itertools import islice
from typing import NamedTuple

from ...._core.axis import Axis
from ...._core.regions import Region, runs
from ..params import Struct
from .problem import KernelProblem


class Padding(NamedTuple):
    """The inner axis holds the whole source once, from index `start`, and a margin on each side."""

    start: int
    before: Region | None
    after: Region | None

    def middle(self, problem: KernelProblem) -> KernelProblem:
        return problem.part(0, Region(self.start, 0, problem.inner.period))

    def struct(self) -> Struct:
        return Struct(before=self._margin(self.before), after=self._margin(self.after))

    def _margin(self, run: Region | None) -> Struct:
        run = run or Region(0, 0, 0)
        first = run.stop - 1 if run.mirrored else run.start
        return Struct(
            first=run.src_start,
            count=run.length,
            repeats=run.repeats,
            start=first - self.start,
            step=-1 if run.mirrored else 1,
        )


NO_PADDING = Padding(0, None, None)


def padding_of(axis: Axis) -> Padding | None:
    """None unless each margin is a single run, as it is while no wider than the source."""
    start = -axis.shift % axis.cycle if axis.is_periodic else -axis.shift
    stop = start + axis.period
    if axis.stretch > 1 or start < 0 or stop > axis.extent:
        return None
    before, after = ([*islice(runs(axis, *ends), 2)] for ends in ((0, start), (stop, axis.extent)))
    if len(before) > 1 or len(after) > 1:
        return None
    return Padding(start, next(iter(before), None), next(iter(after), None))
