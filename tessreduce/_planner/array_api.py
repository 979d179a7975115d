"""Steps for the `array-api` backend, which the array's own library runs."""

from typing import NamedTuple

from .._problem import Fold
from .plan import Step, Summary


class AxisByAxis(NamedTuple):
    """Sums the tiles of one axis after another."""

    bytes_moved: int

    def summary(self) -> Summary:
        return Summary("sum", "the tiles of each axis in turn", self.bytes_moved)


def plan_fold(problem: Fold) -> tuple[Step, ...]:
    return (AxisByAxis(problem.grad.nbytes + problem.out.nbytes),)
