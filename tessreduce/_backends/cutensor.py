"""Runs a plan's einsums on cuTENSOR."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cupy.cuda import runtime

from .._cuda.cutensor import NotSupportedError, Reduction, on_stream
from .._cuda.device import device_named
from .._frameworks.base import Array, CudaFramework, Runner
from .._layout import SCRATCH_ALIGNMENT, VECTOR_BYTES
from .._planner.cutensor.boxes import Box
from .._planner.cutensor.real import real_dtype
from .._planner.cutensor.steps import ClearByCopy, Einsum
from .._planner.plan import Clear
from .._problem import Fold

_planned = lru_cache(512)(Reduction)

_GRAD, _OUT, _SCRATCH = range(3)


class _Call(NamedTuple):
    """One reduction. It reads and writes at offsets in bytes from `_GRAD`, `_OUT` or `_SCRATCH`."""

    reduction: Reduction
    source: int
    source_offset: int
    target: int
    target_offset: int
    accumulate: bool


def why_unsupported(problem: Fold, steps: Sequence[Einsum | Clear]) -> str | None:
    """Asks cuTENSOR for every plan, so that a refusal comes before anything is written."""
    try:
        _calls(problem, steps)
    except NotSupportedError as error:
        return f"cuTENSOR answered {error}"
    return None


def prepare(problem: Fold, steps: Sequence[Einsum | Clear], framework: CudaFramework) -> Runner:
    device = device_named(problem.out.device)
    allocate = framework.allocator(problem.out)
    calls = _calls(problem, steps)
    clear = steps[0] if isinstance(steps[0], Clear) else None
    # Scratch holds the first einsum's result, or the zero that `clear` copies, then the workspace.
    workspace_offset = max(
        SCRATCH_ALIGNMENT, *(s.scratch_bytes for s in steps if isinstance(s, Einsum))
    )
    scratch_bytes = workspace_offset + max(call.reduction.workspace_bytes for call in calls)

    def run(out: Array, grad: Array, weight: None) -> Array:
        with device.made_current():
            if out is None:
                out = allocate()
            scratch = framework.scratch(scratch_bytes, device.index)
            bases = [framework.pointer(array) for array in (grad, out, scratch)]
            stream = framework.stream(device.index)
            if isinstance(clear, ClearByCopy):
                runtime.memsetAsync(bases[_SCRATCH], 0, VECTOR_BYTES, stream)
            elif clear:
                runtime.memsetAsync(bases[_OUT], 0, clear.nbytes, stream)
            with on_stream(stream):
                for call in calls:
                    call.reduction(
                        bases[call.source] + call.source_offset,
                        bases[call.target] + call.target_offset,
                        call.accumulate,
                        bases[_SCRATCH] + workspace_offset,
                    )
        return out

    return run


def _calls(problem: Fold, steps: Sequence[Einsum | Clear]) -> list[_Call]:
    device, dtype = device_named(problem.out.device), real_dtype(problem.out.dtype)
    misalignments = problem.grad.misalignment, problem.out.misalignment, 0
    workspace_limit = 2**21 + problem.grad.nbytes // 32

    def call(box: Box, source: int, target: int) -> _Call:
        source_offset, target_offset = box.start * dtype.size, box.out_start * dtype.size
        alignments = (
            math.gcd(misalignments[source] + source_offset, VECTOR_BYTES),
            math.gcd(misalignments[target] + target_offset, VECTOR_BYTES),
        )
        reduction = _planned(device, box.dimensions, dtype, alignments, workspace_limit)
        accumulate = box.adds or (problem.accumulate and target == _OUT)
        return _Call(reduction, source, source_offset, target, target_offset, accumulate)

    calls, source = [], _GRAD
    for step in steps:
        if isinstance(step, Einsum):
            target = _SCRATCH if step.scratch_bytes else _OUT
            calls += [call(box, source, target) for box in step.boxes]
            source = target
        elif isinstance(step, ClearByCopy):
            calls += [call(box, _SCRATCH, _OUT) for box in step.boxes]
    return calls
