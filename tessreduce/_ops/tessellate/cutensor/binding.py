"""Loads a program's steps as cuTENSOR plans, through the binding of `nvmath-python`."""

import weakref
from contextlib import ExitStack
from functools import cache, lru_cache

import numpy as np
from cuda.bindings import driver
from nvmath.bindings import cutensor as lib

from tessreduce._core.errors import Declined, brief
from tessreduce._core.program import Clear, Program, Runner
from tessreduce._runtime.cuda.driver import Device, checked, get_device
from tessreduce._runtime.cuda.replay import LoadedStep, runner
from tessreduce._runtime.memory import CudaMemory

from .reductions import Pointer, Reduction

_CUDA_DATA_TYPES = {"float32": 0, "float64": 1}


class Plan:
    def __init__(self, device: Device, step: Reduction, workspace_limit: int) -> None:
        dtype, modes = step.dtype, step.modes
        self.handle = handle = _handle(device)
        self.scalars = np.array([0, 1, step.scale], dtype.name)
        compute = getattr(lib.ComputeDesc, f"COMPUTE_{8 * dtype.size}F")()
        with device.context_pushed(), ExitStack() as cleanup:

            def operand(pointer: Pointer, strides: dict[int, int]) -> tuple[int, list[int]]:
                shape = len(strides), [modes[i].extent for i in strides], [*strides.values()]
                element = _CUDA_DATA_TYPES[dtype.name], pointer.alignment(dtype)
                descriptor = lib.create_tensor_descriptor(handle, *shape, *element)
                cleanup.callback(lib.destroy_tensor_descriptor, descriptor)
                return descriptor, [*strides]

            a = operand(step.source, {i: m.stride for i, m in enumerate(modes) if m.stride})
            c = operand(step.target, {i: m.out_stride for i, m in enumerate(modes) if m.out_stride})
            same, add = lib.Operator.OP_IDENTITY, lib.Operator.OP_ADD
            create = lib.create_elementwise_binary if step.broadcasts else lib.create_reduction
            operation = create(handle, *a, same, *c, same, *c, add, compute)
            cleanup.callback(lib.destroy_operation_descriptor, operation)
            preference = lib.create_plan_preference(handle, lib.Algo.DEFAULT, lib.JitMode.NONE)
            cleanup.callback(lib.destroy_plan_preference, preference)
            self.plan = lib.create_plan(handle, operation, preference, workspace_limit)
        weakref.finalize(self, lib.destroy_plan, self.plan).atexit = False
        needed = np.zeros(1, np.uint64)
        attribute = lib.PlanAttribute.REQUIRED_WORKSPACE
        lib.plan_get_attribute(handle, self.plan, attribute, needed.ctypes.data, needed.nbytes)
        self.workspace_bytes = int(needed[0])


_cached_plan = lru_cache(512)(Plan)


def plan_all(program: Program) -> dict[Reduction, Plan]:
    """Any failure declines the problem. Nothing has run yet, so the next backend can take it."""
    device = get_device(program.problem.out.device_index)
    limit = 2**21 + program.problem.grad.nbytes // 32
    reductions = [step for step in program.steps if isinstance(step, Reduction)]
    try:
        return {step: _cached_plan(device, step, limit) for step in reductions}
    except Exception as error:  # The GPU, the workspace or the library may be inadequate.
        raise Declined(f"cuTENSOR answered {brief(error)}") from error


def load(program: Program, memory: CudaMemory) -> Runner:
    device, plans = get_device(program.problem.out.device_index), plan_all(program)
    workspace_bytes = max(plan.workspace_bytes for plan in plans.values())
    program = program._replace(scratch={**program.scratch, "workspace": workspace_bytes})
    steps = [_load(s, plans[s]) if s in plans else _load_clear(s) for s in program.steps]
    return runner(program, [LoadedStep(lambda stream: device.bind_context(), ()), *steps], memory)


def _load(step: Reduction, plan: Plan) -> LoadedStep:
    size, zero, broadcasts = step.dtype.size, plan.scalars.ctypes.data, step.broadcasts
    alpha, beta = zero + 2 * size, zero + size * step.adds

    def reduce(stream: int, source: int, target: int, workspace: int) -> None:
        a, c = source + step.source.start * size, target + step.target.start * size
        operands = plan.handle, plan.plan, alpha, a, beta, c, c
        if broadcasts:
            lib.elementwise_binary_execute(*operands, stream)
        else:
            lib.reduce(*operands, workspace, plan.workspace_bytes, stream)

    workspace = "workspace" if plan.workspace_bytes else None
    return LoadedStep(reduce, (step.source.array, step.target.array, workspace))


def _load_clear(step: Clear) -> LoadedStep:
    def clear(stream: int, address: int) -> None:
        checked(driver.cuMemsetD8Async(address, 0, step.nbytes, stream))

    return LoadedStep(clear, (step.array,))


@cache
def _handle(device: Device) -> int:
    with device.context_pushed():
        return int(lib.create())
