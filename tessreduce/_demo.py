"""Reports what is installed, then runs, checks and times the two StyleGAN gradients."""

import importlib
import statistics
import textwrap
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import __version__, backward, plan
from ._cuda import availability
from ._layout import Shape

_CHANNELS = 512
_GRADIENTS = {
    "Style: a vector that scales convolution weights": (_CHANNELS * 512, 3, 3),
    "Bias: one value for each channel of an image": (_CHANNELS, 64, 64),
}
_GPU_BATCH, _CPU_BATCH = 32, 2
_TOLERANCE = 1e-6


def run_demo() -> int:
    """The exit status: 1 if any result is wrong."""
    _report_findings()
    on_gpu = availability.why_no_kernels() is None
    xp: Any = importlib.import_module("cupy") if on_gpu else np
    backends = ["auto"]
    if on_gpu:
        backends = ["kernel"] if availability.why_no_cutensor() else ["kernel", "cutensor"]
    right = [
        _show(title, xp, (_GPU_BATCH if on_gpu else _CPU_BATCH, *shape), backends)
        for title, shape in _GRADIENTS.items()
    ]
    return 0 if all(right) else 1


def _report_findings() -> None:
    def found(missing: str | None, module: str, describe: Callable[[Any], str]) -> str:
        return missing or describe(importlib.import_module(module, __package__))

    def gpu_name(cupy: Any) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())

    without_cupy = "unknown without CuPy" if availability.why_no_cupy() else None
    no_cutensor = without_cupy or availability.why_no_cutensor_library()
    print(f"tessreduce {__version__}")
    print("CuPy      ", found(availability.why_no_cupy(), "cupy", lambda cupy: cupy.__version__))
    print("cuTENSOR  ", found(no_cutensor, "._cuda.cutensor", lambda module: module.version()))
    print("GPU       ", found(without_cupy or availability.why_no_kernels(), "cupy", gpu_name))


def _show(title: str, xp: Any, shape: Shape, backends: list[str]) -> bool:
    src_dims = (shape[0], _CHANNELS, 1, 1)
    grad = xp.random.default_rng(0).random(shape, dtype=xp.float32)
    tiles = grad.reshape(shape[0], -1, _CHANNELS, shape[2] * shape[3])
    expected = tiles.sum(axis=(1, 3), dtype=xp.float64).reshape(src_dims)
    print(f"\n{title}\n")
    print(textwrap.indent(str(plan(grad, src_dims)), "    "), end="\n\n")
    all_right = True
    for backend in backends:
        call = partial(backward, grad, src_dims, backend=backend)
        error = float((abs(call() - expected) / expected).max())
        seconds = _seconds(call, wait=(lambda: None) if xp is np else xp.cuda.Device().synchronize)
        all_right &= error < _TOLERANCE
        print(
            f"    {plan(grad, src_dims, backend=backend).backend:9} {seconds * 1e6:9,.0f} us "
            f"{grad.nbytes / seconds / 1e9:7,.0f} GB/s   "
            f"{'correct' if error < _TOLERANCE else 'WRONG'} (relative error {error:.0e})"
        )
    return all_right


def _seconds(call: Callable[[], object], wait: Callable[[], None], calls: int = 20) -> float:
    """Wall time of one of many back-to-back calls: the median of three tries."""
    times = []
    for _ in range(3):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times)
