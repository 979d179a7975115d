"""Runs problems with the array's own library."""

from collections.abc import Callable, Sequence
from typing import Any

from array_api_compat import is_cupy_array

from .._frameworks.base import Array, BufferFramework, Framework, Runner
from .._layout import Layout
from .._planner.array_api import Stamp
from .._planner.plan import Clear
from .._problem import Fold, Spread
from .stamp import Stamper
from .sweep import Sweeper

Writer = Callable[[Array, Array, Array], None]
"""Takes a runner's arguments, with an `out` that is never None."""


def prepare_fold(problem: Fold, steps: Sequence[Any], framework: Framework) -> Runner:
    if not isinstance(framework, BufferFramework):
        from . import xla

        return xla.prepare_fold(problem, steps)
    writers = [
        _clear if isinstance(step, Clear) else Sweeper(problem, step, framework) for step in steps
    ]
    return _runner(writers, problem.out, framework)


def prepare_spread(problem: Spread, stamps: Sequence[Stamp], framework: Framework) -> Runner:
    if not isinstance(framework, BufferFramework):
        from . import xla

        return xla.prepare_spread(problem)
    writers = [Stamper(problem, stamp, framework) for stamp in stamps]
    return _runner(writers, problem.out, framework)


def _runner(writers: Sequence[Writer], result: Layout, framework: BufferFramework) -> Runner:
    allocate = framework.allocator(result)

    def run(out: Array, first: Array, second: Array) -> Array:
        target = allocate() if out is None else framework.adopt("out", out)
        for write in writers:
            write(target, first, second)
        return target if out is None else out

    def run_on_own_device(out: Array, first: Array, second: Array) -> Array:
        if not is_cupy_array(first):
            return run(out, first, second)
        with first.device:
            return run(out, first, second)

    return run_on_own_device if result.on_cuda else run


def _clear(out: Array, grad: Array, weight: Array) -> None:
    out[...] = 0
