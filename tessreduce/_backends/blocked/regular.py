"""The steps of a problem whose axes only tile."""

from collections.abc import Sequence
from typing import Any

from ..._core.problem import Expand, Reduce
from ..._core.program import Array, Clear, Runner
from .expand import Expander, plan_expand
from .library import Library
from .reduce import Reducer
from .sums import plan_reduce


def plan(problem: Reduce | Expand) -> tuple[Any, ...]:
    if isinstance(problem, Expand):
        return (plan_expand(problem),)
    clears = problem.index_map.crops and not problem.accumulate
    clear = [Clear("out", problem.out.nbytes)] if clears else []
    return (*clear, plan_reduce(problem)) if problem.grad.size else (*clear,)


def load(problem: Reduce | Expand, steps: Sequence[Any], library: Library) -> Runner:
    """The runner must be given its `out`, and returns nothing."""
    writer: Runner = Expander if isinstance(problem, Expand) else Reducer
    writers = [_clear if isinstance(s, Clear) else writer(problem, s, library) for s in steps]

    def write(*arrays: Array) -> None:
        for each in writers:
            each(*arrays)

    return write


def _clear(first: Array, second: Array, out: Array) -> None:
    out[...] = 0
