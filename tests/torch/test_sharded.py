"""DTensors, on real processes that talk over loopback. The checks are in sharded_worker.py."""

import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

pytest.importorskip("torch")

from tests.support.sharded_worker import CHECKS

pytestmark = pytest.mark.needs("torch")

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 420
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


class Group(NamedTuple):
    backend: str
    device: str
    size: int
    checks: tuple[str, ...]

    def __str__(self):
        return f"{self.size}-{self.device}-{self.backend}"


def all_checks_but(*names):
    return tuple(name for name in CHECKS if name not in names)


ON_A_GRID = ("meshes_of_two_axes", "a_small_weight_does_not_make_a_nested_shard_move")
EXHAUSTIVE = "every_placement_of_every_operand"
GROUPS = [
    Group("gloo", "cpu", 2, all_checks_but(*ON_A_GRID, EXHAUSTIVE)),
    Group("gloo", "cpu", 3, all_checks_but(*ON_A_GRID, "compiled")),
    Group("gloo", "cpu", 4, all_checks_but(EXHAUSTIVE, "compiled")),
    Group("nccl", "cuda", 1, all_checks_but(*ON_A_GRID, "compiled")),
    # NCCL lets no two ranks share a GPU. Gloo does, and these checks need only its all-reduce.
    Group(
        "gloo",
        "cuda",
        2,
        (
            "shards_that_end_inside_a_tile",
            "a_shard_of_a_batch_axis_stays_a_shard",
            "half_sums_travel_as_float32_and_are_rounded_once",
            "gradients_of_the_large_tensors_size_stay_sharded",
        ),
    ),
]


def parameters(group):
    marks = [pytest.mark.xdist_group(f"sharded-{group}")] if "xdist" in sys.modules else []
    marks += [pytest.mark.gpu] if group.device == "cuda" else []
    return [pytest.param(group, name, marks=marks, id=f"{group}-{name}") for name in group.checks]


@cache
def run_once(group, base):
    """For each rank, its outcomes and its output. Starting a group costs more than its checks."""
    folder = base / str(group)
    folder.mkdir()
    worker = "tests.support.sharded_worker"
    command = [sys.executable, "-P", "-m", worker, folder, group.backend, group.device]
    processes = []
    for rank in range(group.size):
        with open(folder / f"{rank}.log", "w") as log:
            arguments = [*command, str(rank), str(group.size), *group.checks]
            processes.append(subprocess.Popen(arguments, env=ENVIRONMENT, stdout=log, stderr=log))
    deadline = time.monotonic() + TIME_LIMIT
    try:
        while None in (codes := [process.poll() for process in processes]):
            if any(codes) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    reports = [folder / f"{rank}.json" for rank in range(group.size)]
    return [
        (
            json.loads(path.read_text()) if path.exists() else {},
            path.with_suffix(".log").read_text(),
        )
        for path in reports
    ]


@pytest.mark.parametrize(
    ("group", "name"), [each for group in GROUPS for each in parameters(group)]
)
def test_on_every_rank(group, name, tmp_path_factory):
    for rank, (outcomes, log) in enumerate(run_once(group, tmp_path_factory.getbasetemp())):
        outcome = outcomes.get(name, f"it crashed or ran out of time first\n{log}")
        assert outcome == "passed", f"rank {rank}: {outcome}"


def test_the_example_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, ROOT / "docs/examples/sharded.py"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate(timeout=TIME_LIMIT)
        finally:
            process.terminate()  # torchrun passes this on to its workers, as it can't a kill
    assert process.returncode == 0
    assert "2 ranks" in output
