"""Costs other than a repeated call's time: compilation and scratch memory."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from bench.cases import Case, workload_cases
from bench.contenders.gradient import BACKENDS, gradient_contest
from bench.contest import precompile
from bench.results import KERNEL, Row, progress, recording
from bench.timing import memory_use


def run(options: Namespace) -> Iterator[Row]:
    yield from _scratch(workload_cases(options.workloads, options.dtypes))
    yield from _first_calls(options.workloads, options.dtypes)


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
