"""Loads a program of kernel launches, and says why a machine can't run one.

An operation's `kernel` backend is its own `plan`, with the `probe` and the `load` of this module.
"""

import importlib
from functools import cache
from typing import Any

from tessreduce._core.errors import INSTALL_CUDA, Unavailable, brief
from tessreduce._core.program import H200, Gpu, Program, Runner

from ..memory import CudaMemory
from .replay import runner


def probe(program: Program) -> None:
    if reason := why_no_kernels(program.problem.out.device_index):
        raise Unavailable(reason)


def load(program: Program, memory: CudaMemory) -> Runner:
    device = _driver().get_device(program.problem.out.device_index)
    return runner(program, [*map(device.load, program.steps)], memory)


def describe_gpu(index: int) -> Gpu:
    gpu: Gpu = H200._replace(name="cuda") if why_no_gpu() else _driver().get_device(index).gpu
    return gpu


def context_pushed(index: int) -> Any:
    """Make that GPU current for a while. It starts no context on any other GPU."""
    return _driver().get_device(index).context_pushed(may_be_callers=True)


@cache
def _driver() -> Any:
    return importlib.import_module(".driver", __name__)


@cache
def why_no_gpu() -> str | None:
    try:
        module = _driver()
    except Exception as error:  # A broken install can fail in any way.
        return f"cuda-bindings could not be loaded ({brief(error)}); {INSTALL_CUDA}"
    try:
        module.checked(module.driver.cuInit(0))
    except Exception as error:
        return f"CUDA finds no GPU ({brief(error)}); install or update the NVIDIA driver"
    return None


@cache
def why_no_kernels(index: int) -> str | None:
    """Return why kernels can't run on the GPU with that index, or None if they can."""
    if reason := why_no_gpu():
        return reason
    try:
        major, minor = _driver().compiler.nvrtc_version()
    except Exception as error:
        return f"NVRTC could not be loaded ({brief(error)}); {INSTALL_CUDA}"
    if (major, minor) < (12, 1):  # That is the first version with `st.async`.
        return f"NVRTC is {major}.{minor} but the kernels need 12.1 or later; {INSTALL_CUDA}"
    if (supported := _driver().driver_version()[0]) < major:
        return f"NVRTC is for CUDA {major} but the driver for {supported}; update the NVIDIA driver"
    if not (device := _driver().get_device(index)).target:
        return (
            f"NVRTC {major}.{minor} can't compile for the {device.gpu.name} "
            f"(sm_{device.capability}); use packages for an earlier CUDA, such as '.[cuda12]'"
        )
    return None
