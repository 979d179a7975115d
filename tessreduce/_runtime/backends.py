"""Chooses the backend that runs a problem."""

from typing import Any, NamedTuple

from tessreduce._core.arguments import AUTO, BACKENDS
from tessreduce._core.errors import BackendError, Declined, Unavailable, warn_once
from tessreduce._core.layout import Layout
from tessreduce._core.op import Problem
from tessreduce._core.program import H200, Gpu, Program, Runner

from . import cuda
from .cache import STEP_BYTES, spend
from .table import Backend, backends_for

_AUTO_ORDER = *BACKENDS, "composite"
"""Callers can't name the last, which runs a problem as several others. The table also has "xla",
which is what "array-api" means for JAX arrays."""


class Choice(NamedTuple):
    name: str
    backend: Backend
    program: Program
    reasons: dict[str, Declined]
    """Says why each backend before this one was passed over."""
    gpu: Gpu


def choose(problem: Problem, memory: Any = None) -> Choice:
    """Return the first backend that takes the problem.

    With the arrays' framework, that is on this machine. Without, it is on an H200 with cuTENSOR.
    """
    out, is_here = problem.out, memory is not None
    device = "rocm" if is_here and out.on_cuda and memory.is_rocm else out.device
    gpu = cuda.describe_gpu(out.device_index) if is_here and device.startswith("cuda") else H200
    reasons: dict[str, Declined] = {}
    for name in _AUTO_ORDER if problem.backends == AUTO else problem.backends:
        try:
            backend = _offered(problem, name, device)
            program = backend.plan(problem, gpu)
            if is_here and hasattr(backend, "probe"):
                backend.probe(program)
            return Choice(name, backend, program, reasons, gpu)
        except Declined as reason:
            reasons[name] = type(reason)(*reason.args)  # The original holds on to this frame.
    first, layout = _first_operand(problem)
    tried = "; ".join(f"{name}: {why}" for name, why in reasons.items() if name in BACKENDS)
    call = f"{layout.dtype} {first} {layout.shape} to {out.shape} ({tried})"
    if problem.backends == AUTO:
        raise BackendError(f"no backend can take {call}; pass another kind of array")
    raise BackendError(f"no named backend can take {call}; name another, or pass backend='auto'")


def _offered(problem: Problem, name: str, device: str) -> Backend:
    if name in ("cutensor", "kernel") and not device.startswith("cuda"):
        if device == "rocm":
            raise Unavailable("it needs an NVIDIA GPU, and these arrays are ROCm's")
        where = "a JAX array, which runs on XLA" if device == "xla" else f"on {device}"
        raise Declined(f"it needs a CUDA array, and {_first_operand(problem)[0]} is {where}")
    name = "xla" if (name, device) == ("array-api", "xla") else name
    missing = f"it has no program for a problem of type {type(problem).__name__} on {device}"
    if isinstance(backend := backends_for(problem).get(name, missing), str):
        raise Declined(backend)
    return backend


def _first_operand(problem: Problem) -> tuple[str, Layout]:
    return next((name, layout) for name in problem.operands if (layout := getattr(problem, name)))


def lower(problem: Problem, memory: Any) -> Runner:
    name, backend, program, reasons, _ = choose(problem, memory)
    is_fallback = name == "array-api" and problem.backends == AUTO
    if is_fallback and isinstance(why := reasons["kernel"], Unavailable):
        warn_once(f"tessreduce is using its slower array-api backend for GPU arrays: {why}")
    spend(program.count_steps() * STEP_BYTES, _first_operand(problem)[1], problem.out)
    return backend.load(program, memory)
