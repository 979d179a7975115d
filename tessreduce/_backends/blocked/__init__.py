"""The `array-api` backend for NumPy, CuPy and PyTorch: their own operations, block by block."""

from ..._core.problem import Expand, Reduce
from ..._core.program import Array, Gpu, Program, Runner
from ..memory import Memory
from . import irregular, regular
from .library import Library


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    planner = regular if problem.index_map.is_regular else irregular
    return Program(problem, planner.plan(problem), {})


def probe(program: Program) -> None:
    """The array's own library is always there."""


def load(program: Program, memory: Memory) -> Runner:
    problem, layout = program.problem, program.problem.out
    planner = regular if problem.index_map.is_regular else irregular
    allocate = memory.allocator(layout)
    write = planner.load(problem, program.steps, Library(memory, layout))

    def run(*arrays: Array) -> Array:
        with memory.on_device(layout):
            out = allocate() if arrays[-1] is None else arrays[-1]
            write(*arrays[:-1], out)
        return out

    return run
