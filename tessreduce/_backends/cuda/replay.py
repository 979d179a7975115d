"""Runs a loaded program on CUDA arrays: allocates, takes addresses, launches."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from ..._core.program import Array, Program, Runner
from ..memory import CudaMemory

Loaded: TypeAlias = Callable[[Sequence[int], int], None]
"""A step that is ready to run. It takes the addresses of `array_names`, and a stream."""


def array_names(program: Program) -> list[str]:
    """A runner's arguments, then what it always allocates. The last stands for a null pointer."""
    others = [name for name in program.problem.results if name != "out"]
    return [*program.problem.operands, "out", *others, *program.scratch, "null"]


def runner(program: Program, steps: Sequence[Loaded], memory: CudaMemory) -> Runner:
    results, layout = program.problem.results, program.problem.out
    device = layout.device_index
    allocate_out = memory.allocator(layout)
    allocators = [memory.allocator(each) for name, each in results.items() if name != "out"]
    allocators += [memory.scratch_allocator(nbytes, device) for nbytes in program.scratch.values()]
    pick_results = itemgetter(*map(array_names(program).index, results))
    address, current_device = memory.address, memory.current_device
    current_stream = memory.current_stream

    def run(*given: Array) -> Any:
        arrays = [*given]
        if arrays[-1] is None:
            arrays[-1] = allocate_out()
        for allocate in allocators:
            arrays.append(allocate())
        addresses = [0 if array is None else address(array) for array in arrays]
        addresses.append(0)
        stream = current_stream(device)
        for step in steps:
            step(addresses, stream)
        return pick_results(arrays)

    def run_on_own_device(*given: Array) -> Any:
        if current_device() == device:
            return run(*given)
        with memory.on_device(layout):
            return run(*given)

    return run_on_own_device
