"""The `composite` backend, which runs one of autograd's problems as several simpler ones."""

from typing import Any

from tessreduce._core.program import Gpu, Program, Runner

from .problems import Unbroadcast


def plan(problem: Any, gpu: Gpu) -> Program:
    return Program(problem, (), {})


def load(program: Program, memory: Any) -> Runner:
    from .torch import unbroadcast

    if isinstance(program.problem, Unbroadcast):
        return unbroadcast.lower(program.problem)
    return unbroadcast.lower_gradients(program.problem)
