"""Run by the overheads suite, in a process of its own, with an empty kernel cache."""

import json
import os
import sys
import time
from pathlib import Path

import cupy
import torch

import tessreduce
from bench.cases import workload_cases
from bench.inputs import fresh_grad
from bench.results import KERNEL, new_row, recording


def main(workloads: list[str], dtypes: list[str]) -> None:
    """Prints a row of JSON for each case: its first call's time, and the kernels it compiled."""
    cache = Path(os.environ["TESSREDUCE_CACHE_DIR"])
    cupy.cuda.Device().synchronize()
    for case in workload_cases(workloads, dtypes):
        row = new_row(case, part="first call")
        grad = fresh_grad(case)
        cached = set(cache.rglob("*.cubin"))
        with recording(row, KERNEL) as result:
            torch.cuda.synchronize()
            start = time.perf_counter()
            tessreduce.backward(grad, case.src, backend="kernel")
            torch.cuda.synchronize()
            result["seconds"] = time.perf_counter() - start
            result["kernels"] = len(set(cache.rglob("*.cubin")) - cached)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
