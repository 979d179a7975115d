"""Runs a loaded program on CUDA arrays: allocates its results and scratch, and launches."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from ..._core.program import Array, Program, Runner
from ..memory import CudaMemory

Loaded: TypeAlias = Callable[[Sequence[Array], int], None]
"""A step that is ready to run. It takes the arrays of `array_names`, and a stream."""


def array_names(program: Program) -> list[str]:
    """A runner's arguments, then what it always allocates."""
    others = [name for name in program.problem.results if name != "out"]
    return [*program.problem.operands, "out", *others, *program.scratch]


def runner(program: Program, steps: Sequence[Loaded], memory: CudaMemory) -> Runner:
    results, layout = program.problem.results, program.problem.out
    device = layout.device_index
    allocate_out = memory.allocator(layout)
    allocators = [memory.allocator(each) for name, each in results.items() if name != "out"]
    allocators += [memory.scratch_allocator(nbytes, device) for nbytes in program.scratch.values()]
    pick_results = itemgetter(*map(array_names(program).index, results))
    current_device, current_stream = memory.current_device, memory.current_stream

    def run(*given: Array) -> Any:
        if current_device() != device:
            with memory.on_device(layout):
                return run(*given)
        arrays = [*given]
        if arrays[-1] is None:
            arrays[-1] = allocate_out()
        for allocate in allocators:
            arrays.append(allocate())
        stream = current_stream(device)
        for step in steps:
            step(arrays, stream)
        return pick_results(arrays)

    def run_one_step(a: Array, b: Array, out: Array) -> Array:
        """What `run` comes to for most programs, and a twentieth faster."""
        if out is not None or current_device() != device:
            return run(a, b, out)
        out = allocate_out()
        steps[0]((a, b, out), current_stream(device))
        return out

    return run_one_step if len(steps) == 1 and not allocators else run
