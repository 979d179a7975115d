"""The table of backends, and the choice among them."""

import warnings
from functools import cache
from typing import Any, NamedTuple, Protocol

from tessreduce._core.arguments import BACKENDS
from tessreduce._core.errors import BackendError, Declined
from tessreduce._core.program import H200, Gpu, Program, Runner
from tessreduce._ops.tessellate import blocked, cutensor, xla
from tessreduce._ops.tessellate import cuda as kernel
from tessreduce._ops.tessellate.problems import Expand, Reduce

from . import cuda
from .cache import BUDGET, STEP_BYTES


class Backend(Protocol):
    """What each backend's package offers. Only `plan` must work without its libraries."""

    def plan(self, problem: Reduce | Expand, gpu: Gpu) -> Program:
        """A pure function. Raises `Declined` for a problem that the backend does not take."""

    def probe(self, program: Program) -> None:
        """Raises `Declined` if this machine can't run the program."""

    def load(self, program: Program, memory: Any) -> Runner:
        """`memory` is the framework of the call's arrays: a `Memory`, unless it is JAX."""


_BY_DEVICE: dict[str, dict[str, Backend]] = {
    "cuda": {"cutensor": cutensor, "kernel": kernel, "array-api": blocked},
    "xla": {"array-api": xla},
    "cpu": {"array-api": blocked},
}
"""Under the names that callers know. Any other kind of device has the CPU's."""

_NOT_CUDA = {
    "xla": "it needs a CUDA array, and grad is a JAX array, which runs on XLA",
    "rocm": "the kernels and cuTENSOR need an NVIDIA GPU, and these arrays are ROCm's",
}


class Choice(NamedTuple):
    name: str
    backend: Backend
    program: Program
    reasons: dict[str, str]
    """For each backend that was passed over, why."""
    gpu: Gpu


def choose(problem: Reduce | Expand, memory: Any = None) -> Choice:
    """The first backend that takes the problem.

    That is on this machine if the arrays' framework is given, and else on an H200 with cuTENSOR.
    """
    out, here = problem.out, memory is not None
    device = "rocm" if here and out.on_cuda and memory.is_rocm else out.device
    kind = device.partition(":")[0]
    offered = _BY_DEVICE.get(kind, _BY_DEVICE["cpu"])
    gpu = cuda.describe_gpu(out.device_index) if here and kind == "cuda" else H200
    reasons: dict[str, str] = {}
    for name in BACKENDS if problem.backends == "auto" else problem.backends:
        try:
            if name not in offered:
                raise Declined(
                    _NOT_CUDA.get(kind, f"it needs a CUDA array, and grad is on {device}")
                )
            program = offered[name].plan(problem, gpu)
            if here:
                offered[name].probe(program)
            return Choice(name, offered[name], program, reasons, gpu)
        except Declined as reason:
            reasons[name] = str(reason)
    assert isinstance(problem, Reduce), "only a reduction can name its backends"
    raise BackendError(
        f"no named backend can sum {problem.grad.dtype} grad {problem.grad.shape} to "
        f"{problem.out.shape} ({'; '.join(f'{name}: {why}' for name, why in reasons.items())}); "
        "name another, or pass backend='auto'"
    )


def lower(problem: Reduce | Expand, memory: Any) -> Runner:
    """Chooses a backend, and loads its program."""
    choice = choose(problem, memory)
    if problem.out.on_cuda and problem.backends == "auto" and choice.backend is blocked:
        _warn_once_of_fallback(choice.reasons["kernel"])
    BUDGET.spend(choice.program.count_steps() * STEP_BYTES, len(problem.index_map.extents))
    return choice.backend.load(choice.program, memory)


@cache
def _warn_once_of_fallback(reason: str) -> None:
    message = f"tessreduce is using its slower array-api backend for GPU arrays: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
