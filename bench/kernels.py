"""Launches the kernels of `kernels.cu` on CuPy's current stream."""

from functools import cache
from pathlib import Path

import cupy
import numpy as np
import torch


def launch(name: str, blocks: int, threads: int, *arguments: torch.Tensor | np.generic) -> None:
    raw = tuple(np.uint64(a.data_ptr()) if isinstance(a, torch.Tensor) else a for a in arguments)
    _kernel(name)((blocks,), (threads,), raw)


@cache
def _kernel(name: str) -> cupy.RawKernel:
    return _module().get_function(name)


@cache
def _module() -> cupy.RawModule:
    return cupy.RawModule(code=Path(__file__).with_name("kernels.cu").read_text())
