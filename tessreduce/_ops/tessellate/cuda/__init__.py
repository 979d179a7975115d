"""The `kernel` backend: our own CUDA kernels, compiled by NVRTC and launched by the driver."""

import importlib
from functools import cache
from typing import Any

from tessreduce._core.errors import INSTALL_CUDA, Declined, brief
from tessreduce._core.program import H200, Gpu, Program, Runner
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.replay import runner
from tessreduce._runtime.memory import CudaMemory

from ..problems import Expand, Reduce
from . import gradients, irregular
from .kernels import expand
from .kernels.sum_problem import KernelProblem


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    if isinstance(problem, Expand):
        return Program(problem, (expand.launch(problem, gpu),), {})
    if swapped := gradients.swapped(problem):
        _, steps, scratch = plan(swapped, gpu)
        return Program(problem, tuple(step.renamed(gradients.SWAPPED) for step in steps), scratch)
    room = problem.grad.nbytes // 8 + 2_000_000
    if problem.grad_x:
        stages, scratch = gradients.stages(problem, gpu, room)
    else:
        stages, scratch = [KernelProblem.of(problem)], {}
    # What the stages' own scratch leaves, and for several stages 1 MB more of the promised 4.
    share = (room - sum(scratch.values()) + 1_000_000 * (len(stages) > 1)) // len(stages)
    launches: list[Launch] = []
    for each in stages:
        launches += (
            [each] if isinstance(each, Launch) else irregular.launches(each, gpu, share, scratch)
        )
    return Program(problem, (*launches,), scratch)


def probe(program: Program) -> None:
    if reason := why_no_kernels(program.problem.out.device_index):
        raise Declined(reason)


def load(program: Program, memory: CudaMemory) -> Runner:
    device = _runtime().get_device(program.problem.out.device_index)
    return runner(program, [*map(device.load, program.steps)], memory)


def describe_gpu(index: int) -> Gpu:
    gpu: Gpu = H200._replace(name="cuda") if why_no_gpu() else _runtime().get_device(index).gpu
    return gpu


def context_pushed(index: int) -> Any:
    """Makes that GPU current for a while, then the caller's context again. It starts no other."""
    return _runtime().get_device(index).context_pushed(may_be_callers=True)


@cache
def _runtime() -> Any:
    return importlib.import_module("tessreduce._runtime.cuda.driver")


# A broken install can fail in any way while it loads, hence the wide `except` clauses.


@cache
def why_no_gpu() -> str | None:
    try:
        runtime = _runtime()
    except Exception as error:
        return f"cuda-bindings could not be loaded ({brief(error)}); {INSTALL_CUDA}"
    try:
        runtime.checked(runtime.driver.cuInit(0))
    except Exception as error:
        return f"CUDA finds no GPU ({brief(error)}); install or update the NVIDIA driver"
    return None


@cache
def why_no_kernels(index: int) -> str | None:
    """On the GPU with that index."""
    if reason := why_no_gpu():
        return reason
    try:
        major, minor = _runtime().compiler.nvrtc_version()
    except Exception as error:
        return f"NVRTC could not be loaded ({brief(error)}); {INSTALL_CUDA}"
    if (major, minor) < (12, 1):  # the first with `st.async`
        return f"NVRTC is {major}.{minor} but the kernels need 12.1 or later; {INSTALL_CUDA}"
    if (supported := _runtime().driver_version()[0]) < major:
        return f"NVRTC is for CUDA {major} but the driver for {supported}; update the NVIDIA driver"
    if not (device := _runtime().get_device(index)).target:
        return (
            f"NVRTC {major}.{minor} can't compile for the {device.gpu.name} "
            f"(sm_{device.capability}); use packages for an earlier CUDA, such as '.[cuda12]'"
        )
    return None
