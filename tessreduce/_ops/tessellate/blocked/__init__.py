"""The `array-api` backend for NumPy, CuPy and PyTorch: their own operations, chunk by chunk."""

from tessreduce._core.dtypes import unsigned
from tessreduce._core.program import Array, Gpu, Program, Runner
from tessreduce._runtime.memory import Memory

from .. import tuning
from ..problems import Expand, Reduce
from . import irregular, regular
from .library import Library


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    planner = regular if problem.is_regular else irregular
    steps = planner.plan(_as_bits(problem), tuning.TUNING) if problem.out.size else ()
    return Program(problem, steps, {})


def load(program: Program, memory: Memory) -> Runner:
    problem, layout = _as_bits(program.problem), program.problem.out
    allocate = memory.allocator(layout)
    planner = regular if problem.is_regular or not layout.size else irregular
    write = planner.load(problem, program.steps, Library(memory, layout, tuning.TUNING))
    bits = None if problem is program.problem else memory.native_dtype(problem.out.dtype)

    def run(*arrays: Array) -> Array:
        with memory.on_device(layout):
            out = allocate() if arrays[-1] is None else arrays[-1]
            if bits is None:
                write(*arrays[:-1], out)
            else:
                write(None, arrays[1].view(bits), out.view(bits))
        return out

    return run


def _as_bits(problem: Reduce | Expand) -> Reduce | Expand:
    """Return a copy of a rare dtype as one of integers, which support every operation needed."""
    dtype = problem.out.dtype
    is_rare = dtype.is_float8 or dtype.kind == "opaque"
    if isinstance(problem, Reduce) or not is_rare or dtype.size > 4:
        return problem
    src, out = (each._replace(dtype=unsigned(dtype.size)) for each in (problem.src, problem.out))
    return problem._replace(src=src, out=out)
