"""Reports what is installed, then runs, checks and times the two StyleGAN gradients."""

import importlib
import textwrap
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tessreduce import __version__, backward, plan
from tessreduce._core.errors import INSTALL_CUDA, brief
from tessreduce._core.layout import Shape
from tessreduce._ops.tessellate import cutensor
from tessreduce._runtime import cuda

_CHANNELS = 512
_GRADIENTS = {
    "Style: a vector that scales convolution weights": (_CHANNELS * 512, 3, 3),
    "Bias: one value for each channel of an image": (_CHANNELS, 64, 64),
}
_GPU_BATCH, _CPU_BATCH = 32, 2
_TOLERANCE = 1e-6


def run_demo() -> int:
    """Return the exit status, which is 1 if any result is wrong."""
    no_kernels, no_cutensor = cuda.why_no_kernels(0), cutensor.why_no_cutensor()
    print(f"tessreduce {__version__}")
    print("GPU       ", no_kernels or cuda.describe_gpu(0).name)
    print("cuTENSOR  ", no_cutensor or cutensor.version())
    xp = _import_and_report("CuPy", "cupy")
    if not (xp or no_kernels) and (torch := _import_and_report("PyTorch", "torch")):
        xp = torch if torch.cuda.is_available() else None
    batch, backends = _GPU_BATCH, ["kernel"] if no_cutensor else ["kernel", "cutensor"]
    if no_kernels or not xp:
        xp, batch, backends = np, _CPU_BATCH, ["auto"]
    right = [_show(title, xp, (batch, *shape), backends) for title, shape in _GRADIENTS.items()]
    return 0 if all(right) else 1


def _import_and_report(name: str, module: str) -> Any:
    try:
        library = importlib.import_module(module)
    except Exception as error:  # A broken install can fail in any way.
        return print(f"{name:10} could not be loaded ({brief(error)}); {INSTALL_CUDA}")
    print(f"{name:10} {library.__version__}")
    return library


def _show(title: str, xp: Any, shape: Shape, backends: list[str]) -> bool:
    src_dims = (shape[0], _CHANNELS, 1, 1)
    grad = xp.asarray(np.random.default_rng(0).random(shape, np.float32))
    grad = grad.cuda() if xp.__name__ == "torch" else grad
    tiles = grad.reshape(shape[0], -1, _CHANNELS, shape[2] * shape[3])
    expected = tiles.sum((1, 3), dtype=xp.float64).reshape(src_dims)
    print(f"\n{title}\n")
    print(textwrap.indent(str(plan(grad, src_dims)), "    "), end="\n\n")
    all_right = True
    for backend in backends:
        call = partial(backward, grad, src_dims, backend=backend)
        error = float((abs(call() - expected) / expected).max())
        seconds = _seconds(call)
        all_right &= error < _TOLERANCE
        print(
            f"    {plan(grad, src_dims, backend=backend).backend:9} {seconds * 1e6:9,.0f} us "
            f"{grad.nbytes / seconds / 1e9:7,.0f} GB/s   "
            f"{'correct' if error < _TOLERANCE else 'WRONG'} (relative error {error:.0e})"
        )
    return all_right


def _seconds(call: Callable[[], Any], calls: int = 30) -> float:
    """Return the mean time of back-to-back calls. Reading the last result waits for them all."""
    timer = timeit.Timer(lambda: float([call() for _ in range(calls)][-1].max()))
    return min(timer.repeat(repeat=2, number=1)) / calls
