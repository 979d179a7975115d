"""Runs a program with PyTorch patched, as `python` would run it."""

import os
import runpy
import sys
from collections.abc import Sequence

from . import patch_torch


def run_patched(program: str, arguments: Sequence[str], is_module: bool) -> None:
    """Its exceptions pass through, `SystemExit` too. The patch stays, for threads that go on."""
    patch_torch()
    sys.argv = [program, *arguments]
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # `python -m` put the current folder there.
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    runpy.run_path(program, run_name="__main__")
