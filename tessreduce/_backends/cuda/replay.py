"""Runs a loaded program on CUDA arrays: allocates, takes addresses, launches."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from ..._core.program import Array, Program, Runner
from ..memory import CudaMemory

Loaded: TypeAlias = Callable[[Sequence[int], int], None]
"""A step that is ready to run. It takes the addresses of `array_names`, and a stream."""


def array_names(program: Program) -> list[str]:
    """A null pointer, a runner's arguments, then what it always allocates."""
    others = [name for name in program.problem.results if name != "out"]
    return ["null", *program.problem.operands, "out", *others, *program.scratch]


def runner(program: Program, steps: Sequence[Loaded], memory: CudaMemory) -> Runner:
    results, layout = program.problem.results, program.problem.out
    device = layout.device_index
    allocate_out = memory.allocator(layout)
    allocators = [memory.allocator(each) for name, each in results.items() if name != "out"]
    allocators += [memory.scratch_allocator(nbytes, device) for nbytes in program.scratch.values()]
    pick_results = itemgetter(*map(array_names(program)[1:].index, results))
    address, current_device = memory.address, memory.current_device
    current_stream = memory.current_stream

    def run(*given: Array) -> Any:
        if current_device() != device:
            with memory.on_device(layout):
                return run(*given)
        arrays = [*given]
        if arrays[-1] is None:
            arrays[-1] = allocate_out()
        for allocate in allocators:
            arrays.append(allocate())
        addresses = [0]
        for array in arrays:
            addresses.append(0 if array is None else address(array))
        stream = current_stream(device)
        for step in steps:
            step(addresses, stream)
        return pick_results(arrays)

    return run
