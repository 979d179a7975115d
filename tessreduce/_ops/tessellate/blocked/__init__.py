"""The `array-api` backend for NumPy, CuPy and PyTorch: their own operations, block by block."""

from typing import Any

from tessreduce._core.dtypes import unsigned
from tessreduce._core.program import Array, Gpu, Program, Runner
from tessreduce._runtime.memory import Memory

from ..problems import Expand, Reduce
from . import irregular, regular
from .library import Library


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    return Program(problem, _planner(problem).plan(_as_bits(problem)), {})


def probe(program: Program) -> None:
    """The array's own library is always there."""


def load(program: Program, memory: Memory) -> Runner:
    problem, layout = _as_bits(program.problem), program.problem.out
    allocate = memory.allocator(layout)
    write = _planner(problem).load(problem, program.steps, Library(memory, layout))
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


def _planner(problem: Reduce | Expand) -> Any:
    return regular if problem.is_regular or not problem.out.size else irregular


def _as_bits(problem: Reduce | Expand) -> Reduce | Expand:
    """A copy of a rare dtype moves integers, since libraries lack some operations on such types."""
    dtype = problem.out.dtype
    if (
        isinstance(problem, Reduce)
        or not (dtype.is_float8 or dtype.kind == "opaque")
        or dtype.size > 4
    ):
        return problem
    src, out = (each._replace(dtype=unsigned(dtype.size)) for each in (problem.src, problem.out))
    return problem._replace(src=src, out=out)
