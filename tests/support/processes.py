"""Runs Python in a fresh process, with the same tessreduce as the tests."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import tessreduce

ROOT = Path(__file__).resolve().parents[2]


def run_python(*arguments, cwd=None, **environment):
    """Returns what the process printed. It must succeed."""
    paths = [Path(tessreduce.__file__).parents[1], ROOT, os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(*parts, **environment):
    return run_python("-c", "\n".join(map(dedent, parts)), **environment)


GREEN_CONTEXT = """
    import cupy, torch
    from cuda.bindings import driver
    import tessreduce
    from tessreduce._runtime.cuda.driver import checked

    grad = torch.ones(16, 2**17, device="cuda")
    out = torch.zeros(16, 1, device="cuda")
    torch.cuda.synchronize()
    FINE_SPLIT = DEFAULT_STREAM = NON_BLOCKING = 1
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = checked(driver.cuDeviceGetDevResource(0, kind))
    parts = checked(driver.cuDevSmResourceSplitByCount(1, whole, FINE_SPLIT, {multiprocessors}))
    description = checked(driver.cuDevResourceGenerateDesc(parts, 1))
    green = checked(driver.cuGreenCtxCreate(description, 0, DEFAULT_STREAM))
    handle = checked(driver.cuGreenCtxStreamCreate(green, NON_BLOCKING, 0))
    stream = torch.cuda.ExternalStream(int(handle))
"""
"""The start of a script that works in a green context of so many `multiprocessors`."""
