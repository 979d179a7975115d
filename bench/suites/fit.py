"""Times many launches for each shape, to fit the weights of the kernel's cost model."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from bench import candidates
from bench.cases import Case, workload_cases
from bench.inputs import DEVICE, fresh_grad
from bench.random_cases import random_cases
from bench.results import Row, progress
from bench.timing import Job, device_times
from tessreduce._backends.kernel import Kernel
from tessreduce._cuda import compiler
from tessreduce._cuda.device import Device, device_named
from tessreduce._planner.kernel import cost
from tessreduce._planner.kernel.launch import Launch

_MOST_WRITTEN_BYTES = 2**30


def run(options: Namespace) -> Iterator[Row]:
    device = device_named(f"cuda:{torch.cuda.current_device()}")
    cases = workload_cases(options.workloads, ["float32", "bfloat16"])
    cases += [case for case, _ in random_cases(options.count, options.seed, options.dtypes)]
    decisions = [candidates.options(case, device.gpu) for case in cases]
    launches = [[option.scheme.launch() for option in each] for each in decisions]

    variants = {launch.variant for each in launches for launch in each}
    progress(f"compiling {len(variants)} kernels for {sum(map(len, launches))} launches")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda variant: compiler.cubin(variant, device.architecture), variants))

    out = torch.empty(_MOST_WRITTEN_BYTES, dtype=torch.uint8, device=DEVICE)
    jobs = {
        (row, column): _job(cases[row], launch, out, device)
        for row, each in enumerate(launches)
        for column, launch in enumerate(each)
    }
    progress("timing")
    times = device_times(jobs, calls=3)
    timed = [
        {
            "choice": row,
            "us": microseconds,
            "finish_us": option.finish_microseconds(device.gpu),
            "causes": cost.causes(option.scheme.work(), device.gpu),
        }
        for (row, column), microseconds in times.items()
        for option in [decisions[row][column]]
        if isinstance(microseconds, float)
    ]
    yield {"name": "all", "results": {}, "launches": timed}


def _job(case: Case, launch: Launch, out: torch.Tensor, device: Device) -> Job:
    kernel = Kernel(launch, device)
    return Job(
        lambda grad: kernel(0, grad.data_ptr(), out.data_ptr(), (0, 0, 0)),
        lambda: (fresh_grad(case),),
    )
