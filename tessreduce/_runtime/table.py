"""The table of operations, in which the generic layers look up all that is particular to one."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tessreduce._core.op import Function, Op, Problem
from tessreduce._core.program import Gpu, Program, Runner


class Backend(Protocol):
    """A module that runs some problems. Only its `plan` must work without its libraries.

    It may also have a `probe(program)`, which raises `Declined` if this machine can't run that.
    """

    def plan(self, problem: Any, gpu: Gpu) -> Program:
        """This pure function raises `Declined` for a problem that it does not take."""

    def load(self, program: Program, memory: Any) -> Runner:
        """`memory` is the framework of the call's arrays, which is a `Memory` unless it is JAX."""


class Operation(NamedTuple):
    functions: Sequence[Function]
    ops: Sequence[type[Op]]
    op_of: Callable[[Any], Op]
    """It gives the op that computes a public function's problem."""
    backends: Mapping[type, Mapping[str, Backend | str]]
    """Each type of problem has some of "cutensor", "kernel", "array-api", "xla" and "composite".
    A string in the place of a backend is its reason for always declining."""
    torch_rules: str | None = None
    """The name of a module whose `RULES` give PyTorch more than it gets from the ops."""
    lower_as_another: Callable[[Any, Any], Runner | None] = lambda problem, framework: None
    """It gives a runner for a problem that another operation can compute, before any backend."""
    tuning: Callable[[], Hashable] = lambda: None
    """It gives the planners' constants, if tests or benchmarks may exchange them for others."""


FUNCTIONS: dict[str, Function] = {}
OPS: list[type[Op]] = []
_BY_PROBLEM: dict[type, Operation] = {}


def register(*operations: Operation) -> None:
    for operation in operations:
        FUNCTIONS.update({function.name: function for function in operation.functions})
        OPS.extend(operation.ops)
        _BY_PROBLEM.update(dict.fromkeys(operation.backends, operation))


def operation_of(problem: Problem) -> Operation:
    return _BY_PROBLEM[type(problem)]


def backends_for(problem: Problem) -> Mapping[str, Backend | str]:
    return operation_of(problem).backends[type(problem)] if type(problem) in _BY_PROBLEM else {}
