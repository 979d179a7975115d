"""The `array-api` backend for NumPy, CuPy and PyTorch: their own operations, block by block."""

from ..._core.problem import Expand, Reduce
from ..._core.program import Array, Clear, Gpu, Program, Runner
from ..memory import Memory
from .expand import Expander, plan_expand
from .library import Library
from .reduce import Reducer
from .sums import plan_reduce


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    if isinstance(problem, Expand):
        return Program(problem, (plan_expand(problem),), {})
    extents, periods, *_ = problem.index_map
    crops = any(extent < period for extent, period in zip(extents, periods))
    clear = [Clear("out", problem.out.nbytes)] if crops and not problem.accumulate else []
    return Program(problem, (*clear, plan_reduce(problem)) if problem.grad.size else (*clear,), {})


def probe(program: Program) -> None:
    """The array's own library is always there."""


def load(program: Program, memory: Memory) -> Runner:
    problem, layout = program.problem, program.problem.out
    allocate, library = memory.allocator(layout), Library(memory, layout)
    clears = any(isinstance(step, Clear) for step in program.steps)
    writer: Runner = Expander if isinstance(problem, Expand) else Reducer
    writers = [writer(problem, s, library) for s in program.steps if not isinstance(s, Clear)]

    def run(first: Array, second: Array, out: Array) -> Array:
        with memory.on_device(layout):
            out = allocate() if out is None else out
            if clears:
                out[...] = 0
            for write in writers:
                write(first, second, out)
        return out

    return run
