"""Plans and loads a problem whose axes only tile."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tessreduce._core.program import Array, Clear, Runner, Summary

from ..problems import Expand, Reduce
from ..tuning import Tuning
from .expand import BroadcastStep, Expander, ExpandStep, load_broadcast, plan_broadcast, plan_expand
from .library import Library
from .reduce import Reducer, ReduceStep, plan_reduce


class Copy(NamedTuple):
    """A reduction with one term for each output, as in a pad's interior."""

    bytes_moved: int

    def summary(self) -> Summary:
        return Summary("copy", "one term for each output", self.bytes_moved)


_LOADERS: dict[type, Callable[..., Runner]] = {
    Clear: lambda *_: _clear,
    Copy: lambda *_: _copy,
    BroadcastStep: load_broadcast,
    ExpandStep: Expander,
    ReduceStep: Reducer,
}


def plan(problem: Reduce | Expand, tuning: Tuning) -> tuple[Any, ...]:
    if isinstance(problem, Expand):
        return (plan_broadcast(problem, tuning) or plan_expand(problem, tuning),)
    if _only_copies(problem):
        return (Copy(problem.grad.nbytes + problem.out.nbytes),)
    clears = problem.index_map.crops and not problem.accumulate
    clear = [Clear("out", problem.out.nbytes)] if clears else []
    return (*clear, plan_reduce(problem, tuning)) if problem.grad.size else (*clear,)


def load(problem: Reduce | Expand, steps: Sequence[Any], library: Library) -> Runner:
    """The runner must be given its `out`, and returns nothing."""
    writers = [_LOADERS[type(step)](problem, step, library) for step in steps]

    def write(*arrays: Array) -> None:
        for each in writers:
            each(*arrays)

    return write


def _only_copies(problem: Reduce) -> bool:
    index_map, grad, out = problem.index_map, problem.grad.dtype, problem.out.dtype
    is_identity = index_map.extents == index_map.periods and not index_map.is_shifted
    # A library's cast from float64 to a half type may round twice.
    casts_once = grad == out or (grad.kind == "float" and 1 < grad.size < 8)
    return is_identity and casts_once and not (problem.weight or problem.accumulate)


def _copy(grad: Array, weight: None, out: Array) -> None:
    out[...] = grad.reshape(out.shape)


def _clear(first: Array, second: Array, out: Array) -> None:
    out[...] = 0
