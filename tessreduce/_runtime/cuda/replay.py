"""Runs a loaded program on CUDA arrays: allocates its results and scratch, and launches."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tessreduce._core.program import Program, Runner

from ..memory import CudaMemory

_RUNNER = """
def bind(memory, layout, device, allocate, launch):
    address, current_device = memory.address, memory.current_device
    current_stream = memory.current_stream

    def run({operands}, out):
        if current_device() != device:
            with memory.on_device(layout):
                return run({operands}, out)
        if out is None:
            out = allocate["out"]()
        stream = current_stream(device)
        {body}
        return {results}

    return run
"""
"""The code is generated, since loops over steps would add most of a microsecond to a call."""


class LoadedStep(NamedTuple):
    """`launch` takes a stream, then the address of each named array, or 0 for a name of None."""

    launch: Callable[..., object]
    arrays: tuple[str | None, ...]


def runner(program: Program, steps: Sequence[LoadedStep], memory: CudaMemory) -> Runner:
    problem, device = program.problem, program.problem.out.device_index
    allocate = {name: memory.allocator(layout) for name, layout in problem.results.items()}
    for name, nbytes in program.scratch.items():
        allocate[name] = memory.scratch_allocator(nbytes, device)
    bind = _compile(problem.operands, (*problem.results,), (*allocate,), *[s.arrays for s in steps])
    run: Runner = bind(memory, problem.out, device, allocate, [step.launch for step in steps])
    return run


@cache
def _compile(operands: Any, results: Any, allocated: Any, *steps: Any) -> Any:
    body = [f"{name} = allocate[{name!r}]()" for name in allocated if name != "out"]
    for index, arrays in enumerate(steps):
        addresses = [f"address({name})" if name else "0" for name in arrays]
        body.append(f"launch[{index}]({', '.join(['stream', *addresses])})")
    lists = {"operands": ", ".join(operands), "results": ", ".join(results)}
    exec(_RUNNER.format(body="\n        ".join(body), **lists), names := dict[str, Any]())
    return names["bind"]
