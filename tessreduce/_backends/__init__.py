"""Hands a problem to the backend that the planner picks for this machine."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, cast

from .._arguments import Backends
from .._cuda import availability
from .._frameworks.base import Array, CudaFramework, Framework, Runner
from .._layout import Layout
from .._planner.array_api import plan_stamps
from .._planner.choose import choose
from .._planner.gpu import DEFAULT_GPU, Gpu
from .._planner.kernel.spread import plan_spread
from .._planner.plan import Plan, Step
from .._problem import Fold, Spread
from . import array_api


def plan(problem: Fold, backends: Backends) -> Plan:
    if not problem.grad.on_cuda or availability.why_no_kernels():
        return choose(problem, backends, DEFAULT_GPU._replace(name="cuda"), _obstacle)
    return choose(problem, backends, _gpu(problem.grad), _obstacle)


def prepare_fold(problem: Fold, backends: Backends, framework: Framework) -> Runner:
    _check_addressable(problem.out)
    chosen = plan(problem, backends)
    steps: Any = chosen._steps
    if chosen.backend == "cutensor":
        from . import cutensor

        return cutensor.prepare(problem, steps, cast(CudaFramework, framework))
    if chosen.backend == "kernel":
        from . import kernel

        return kernel.prepare(problem.out, steps, cast(CudaFramework, framework))
    if backends == "auto" and problem.grad.on_cuda:
        _warn_once_of_fallback()
    return array_api.prepare_fold(problem, steps, framework)


def prepare_spread(problem: Spread, framework: Framework) -> Runner:
    _check_addressable(problem.out)
    if problem.out.on_cuda and not availability.why_no_kernels():
        from . import kernel

        launches = plan_spread(problem, _gpu(problem.out))
        return kernel.prepare(problem.out, launches, cast(CudaFramework, framework))
    if problem.out.on_cuda:
        _warn_once_of_fallback()
    return array_api.prepare_spread(problem, plan_stamps(problem), framework)


def prepare_echo(
    problem: Fold, framework: Framework
) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    """`run(grad, weight, factor)` returns the echo and the fold. Only the kernel has an echo."""
    steps: Any = plan(problem, ("kernel",))._steps
    from . import kernel

    return kernel.prepare_echo(problem, steps, cast(CudaFramework, framework))


def _gpu(layout: Layout) -> Gpu:
    from .._cuda.device import device_named

    return device_named(layout.device).gpu


def _check_addressable(out: Layout) -> None:
    """Smaller results are for the allocator to refuse. CuPy's would wrap this size around to 0."""
    if out.nbytes >= 2**63:
        raise ValueError(f"a {out.dtype} result of shape {out.shape} is too large to allocate")


def _obstacle(name: str, problem: Fold, steps: tuple[Step, ...]) -> str | None:
    if name == "kernel":
        return availability.why_no_kernels()
    if reason := availability.why_no_cutensor():
        return reason
    from . import cutensor

    return cutensor.why_unsupported(problem, cast(Any, steps))


@cache
def _warn_once_of_fallback() -> None:
    warnings.warn(
        f"tessreduce is using its slower array-api backend for CUDA arrays: "
        f"{availability.why_no_kernels()}",
        RuntimeWarning,
        stacklevel=1,
    )
