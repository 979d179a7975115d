"""Loads a program's steps as cuTENSOR plans, through the binding of `nvmath-python`."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, lru_cache

import numpy as np
from cuda.bindings import driver
from nvmath.bindings import cutensor as lib

from ..._core.dtypes import DType
from ..._core.errors import Declined
from ..._core.program import Program, Runner
from ..cuda.replay import LoadedStep, runner
from ..cuda.runtime import Device, checked, get_device
from ..memory import CudaMemory
from .reductions import Mode, Reduction
from .steps import Memset

_CUDA_DATA_TYPES = {"float32": 0, "float64": 1}


class Plan:
    """cuTENSOR's plan for a reduction, which holds for any addresses with these alignments."""

    def __init__(
        self,
        device: Device,
        modes: Sequence[Mode],
        dtype: DType,
        alignments: tuple[int, int],
        limit: int,
    ) -> None:
        self.handle = handle = _handle(device)
        self.scalars = np.array([0, 1], dtype.name)
        compute = getattr(lib.ComputeDesc, f"COMPUTE_{8 * dtype.size}F")()
        with device.context_pushed(), ExitStack() as cleanup:

            def operand(
                labels: list[int], strides: list[int], alignment: int
            ) -> tuple[int, list[int]]:
                extents = [modes[label].extent for label in labels]
                descriptor = lib.create_tensor_descriptor(
                    handle, len(labels), extents, strides, _CUDA_DATA_TYPES[dtype.name], alignment
                )
                cleanup.callback(lib.destroy_tensor_descriptor, descriptor)
                return descriptor, labels

            kept = [label for label, mode in enumerate(modes) if mode.out_stride]
            a = operand(list(range(len(modes))), [mode.stride for mode in modes], alignments[0])
            c = operand(kept, [modes[label].out_stride for label in kept], alignments[1])
            same, add = lib.Operator.OP_IDENTITY, lib.Operator.OP_ADD
            operation = lib.create_reduction(handle, *a, same, *c, same, *c, add, compute)
            cleanup.callback(lib.destroy_operation_descriptor, operation)
            preference = lib.create_plan_preference(handle, lib.Algo.DEFAULT, lib.JitMode.NONE)
            cleanup.callback(lib.destroy_plan_preference, preference)
            self.plan = lib.create_plan(handle, operation, preference, limit)
        weakref.finalize(self, lib.destroy_plan, self.plan).atexit = False
        needed = np.zeros(1, np.uint64)
        attribute = lib.PlanAttribute.REQUIRED_WORKSPACE
        lib.plan_get_attribute(handle, self.plan, attribute, needed.ctypes.data, needed.nbytes)
        self.workspace_bytes = int(needed[0])


_cached_plan = lru_cache(512)(Plan)


def plan_all(program: Program) -> dict[Reduction, Plan]:
    """Only a refusal lets the next backend run. cuTENSOR's other errors are raised as they are."""
    device = get_device(program.problem.out.device_index)
    limit = 2**21 + program.problem.grad.nbytes // 32  # type: ignore[union-attr]
    plans = {}
    try:
        for step in program.steps:
            if isinstance(step, Reduction):
                alignments = step.source.alignment(step.dtype), step.target.alignment(step.dtype)
                plans[step] = _cached_plan(device, step.modes, step.dtype, alignments, limit)
    except lib.cuTENSORError as error:
        if error.status in (lib.Status.NOT_SUPPORTED, lib.Status.ARCH_MISMATCH):
            raise Declined(f"cuTENSOR answered {error}") from error
        raise
    return plans


def load(program: Program, memory: CudaMemory) -> Runner:
    device, plans = get_device(program.problem.out.device_index), plan_all(program)
    workspace_bytes = max(plan.workspace_bytes for plan in plans.values())
    program = program._replace(scratch={**program.scratch, "workspace": workspace_bytes})
    steps = [
        _load(step, plans[step]) if step in plans else _load_memset(step) for step in program.steps
    ]
    return runner(program, [LoadedStep(lambda stream: device.bind_context(), ()), *steps], memory)


def _load(step: Reduction, plan: Plan) -> LoadedStep:
    size, zero = step.dtype.size, plan.scalars.ctypes.data
    alpha, beta = zero + size, zero + size * step.adds

    def reduce(stream: int, source: int, target: int, workspace: int) -> None:
        a, c = source + step.source.start * size, target + step.target.start * size
        lib.reduce(
            plan.handle, plan.plan, alpha, a, beta, c, c, workspace, plan.workspace_bytes, stream
        )

    workspace = "workspace" if plan.workspace_bytes else None
    return LoadedStep(reduce, (step.source.array, step.target.array, workspace))


def _load_memset(step: Memset) -> LoadedStep:
    def clear(stream: int, address: int) -> None:
        checked(driver.cuMemsetD8Async(address, 0, step.nbytes, stream))

    return LoadedStep(clear, (step.array,))


@cache
def _handle(device: Device) -> int:
    with device.context_pushed():
        return int(lib.create())
