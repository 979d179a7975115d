"""Which backend runs a problem, and why not the others."""

from collections.abc import Callable
from functools import lru_cache

from .._arguments import BACKENDS, Backends
from .._errors import BackendError
from .._problem import Fold
from . import array_api, kernel
from .cutensor import steps as cutensor
from .cutensor.rules import why_declined, why_slower
from .gpu import DEFAULT_GPU, Gpu
from .plan import Plan, Step

Obstacle = Callable[[str, Fold, tuple[Step, ...]], str | None]
"""Why this machine can't run a CUDA backend's steps, if it can't."""


def choose(
    problem: Fold, backends: Backends, gpu: Gpu = DEFAULT_GPU, obstacle: Obstacle | None = None
) -> Plan:
    """The plan of the first backend that takes the problem."""
    automatic = backends == "auto"
    reasons: dict[str, str] = {}
    for name in BACKENDS if automatic else backends:
        reason = _objection(name, problem, gpu, automatic)
        if reason is None:
            steps = _steps(name, problem, gpu)
            if obstacle and name != "array-api":
                reason = obstacle(name, problem, steps)
            if reason is None:
                return Plan(name, tuple(reasons.items()), problem, steps, gpu)
        reasons[name] = reason
    raise BackendError(
        f"no named backend can sum {problem.grad.dtype} grad {problem.grad.shape} to "
        f"{problem.out.shape} ({'; '.join(f'{name}: {why}' for name, why in reasons.items())}); "
        "name another, or pass backend='auto'"
    )


def _objection(name: str, problem: Fold, gpu: Gpu, automatic: bool) -> str | None:
    if name == "array-api":
        return None
    if problem.grad.device == "xla":
        return "JAX arrays run on XLA's own reductions"
    if not problem.grad.on_cuda:
        return f"it needs a CUDA array, and grad is on {problem.grad.device}"
    if name == "kernel":
        return None
    return why_declined(problem) or (why_slower(problem, gpu) if automatic else None)


@lru_cache(256)
def _steps(name: str, problem: Fold, gpu: Gpu) -> tuple[Step, ...]:
    if problem.out.size == 0:
        return ()
    if name == "cutensor":
        return cutensor.plan_fold(problem)
    if name == "kernel":
        return kernel.plan_fold(problem, gpu)
    return array_api.plan_fold(problem)
