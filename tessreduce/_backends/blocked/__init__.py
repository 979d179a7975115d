"""The `array-api` backend for NumPy, CuPy and PyTorch: their own operations, block by block."""

from typing import NamedTuple

from ..._core.layout import Layout
from ..._core.problem import Expand, Reduce
from ..._core.program import Array, Gpu, Program, Runner, Summary
from ..memory import Memory
from .expand import Expander, ExpandStep, plan_expand
from .library import Library
from .reduce import Reducer
from .sums import ReduceStep, plan_reduce


class Clear(NamedTuple):
    """Zeroes `out` first, for the outputs that a crop leaves without terms."""

    out: Layout

    def summary(self) -> Summary:
        return Summary("clear", "zeros for what is cropped away", self.out.nbytes)

    def __call__(self, grad: Array, weight: Array, out: Array) -> None:
        out[...] = 0


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    if isinstance(problem, Expand):
        return Program(problem, (plan_expand(problem),), {})
    extents, periods, *_ = problem.index_map
    crops = any(extent < period for extent, period in zip(extents, periods))
    clear = [Clear(problem.out)] if crops and not problem.accumulate else []
    return Program(problem, (*clear, plan_reduce(problem)) if problem.grad.size else (*clear,), {})


def probe(program: Program) -> None:
    """The array's own library is always there."""


def load(program: Program, memory: Memory) -> Runner:
    problem, layout = program.problem, program.problem.out
    allocate, library = memory.allocator(layout), Library(memory, layout)
    runners: dict[type, Runner] = {ReduceStep: Reducer, ExpandStep: Expander}
    writers = [
        step if isinstance(step, Clear) else runners[type(step)](problem, step, library)
        for step in program.steps
    ]

    def run(first: Array, second: Array, out: Array) -> Array:
        with memory.on_device(layout):
            out = allocate() if out is None else out
            for write in writers:
                write(first, second, out)
        return out

    return run
