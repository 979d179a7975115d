"""Costs other than device time: the host's time, compilation and scratch memory."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import cupy
import torch

import tessreduce
from bench.cases import Case, workload_cases
from bench.clock import wall_times
from bench.contest import precompile
from bench.gradient import BACKENDS, gradient_contest
from bench.inputs import fresh_grad
from bench.results import AUTO, KERNEL, Row, new_row, progress, recording
from bench.timing import memory_use

_TINY = Case("tiny", grad=(8, 8, 16), src=(1, 8, 1))


def run(options: Namespace) -> Iterator[Row]:
    yield from _host_times()
    yield from _scratch(workload_cases(options.workloads, options.dtypes))
    yield from _first_calls(options.workloads, options.dtypes)


def _host_times() -> Iterator[Row]:
    progress("host time")
    tensor = fresh_grad(_TINY)
    array = cupy.from_dlpack(tensor).copy()
    src = _TINY.src
    yield _host_time(
        "cupy",
        ours=lambda: tessreduce.backward(array, src),
        theirs=lambda: cupy.sum(array, axis=(0, 2), keepdims=True),
    )
    yield _host_time(
        "torch",
        ours=lambda: tessreduce.backward(tensor, src),
        theirs=lambda: tensor.view(8, 1, 1, 8, 16, 1).sum((0, 2, 4)),
    )


def _host_time(library: str, ours: Callable[[], object], theirs: Callable[[], object]) -> Row:
    row = new_row(_TINY, part="host", library=library)
    working = {}
    for name, call in {AUTO: ours, "native": theirs}.items():
        with recording(row, name):
            call()
            working[name] = call
    # Few enough repeats that the launch queue never fills and makes the host wait.
    times = wall_times(working, rounds=25, repeats=200, between=torch.cuda.synchronize)
    for name, microseconds in times.items():
        row["results"][name]["us"] = microseconds
    return row


def _scratch(cases: list[Case]) -> Iterator[Row]:
    contests = [gradient_contest(c, BACKENDS, part="scratch", bytes=c.grad_bytes) for c in cases]
    precompile(contests, [KERNEL])
    progress("scratch memory")
    for contest in contests:
        for name, entrant in contest.entrants.items():
            with recording(contest.row, name) as result:
                result |= memory_use(contest.job(entrant(contest.case)))
        yield contest.row


def _first_calls(workloads: list[str], dtypes: list[str]) -> Iterator[Row]:
    progress("first calls")
    command = [sys.executable, "-m", "bench.first_call", json.dumps([workloads, dtypes])]
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC keeps what it has compiled in the driver's cache too.
        env = os.environ | {"TESSREDUCE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        root = Path(__file__).parents[2]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=env, cwd=root) as child:
            yield from map(json.loads, child.stdout)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
