"""Keeps the interpreter from shutting down while an autograd thread still holds our results.

Each accelerator has an autograd thread, which may let go of a backward pass's gradients after the
caller has them. Releasing a tensor that Python made takes the GIL, and a thread that asks for the
GIL during shutdown aborts the process.
"""

import atexit
import os
from functools import cache

import torch


@cache
def wait_for_autograd_at_exit(device: str) -> None:
    if device not in ("cpu", "meta"):
        atexit.register(_wait_for_autograd, device, os.getpid())


def _wait_for_autograd(device: str, process: int) -> None:
    """The thread takes this empty backward pass only once it has released the last one."""
    if os.getpid() != process:  # A forked child has neither the thread nor the device.
        return
    with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(True):
        empty = torch.empty(0, device=device, requires_grad=True)
        empty.backward(empty.detach())  # type: ignore[no-untyped-call]
