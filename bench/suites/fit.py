"""Times many launches for each shape, to fit the weights of the kernel's cost model."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from bench.candidates import Choice, choices
from bench.cases import workload_cases
from bench.inputs import DEVICE, fresh, fresh_grad
from bench.random_cases import random_cases
from bench.results import Row, progress
from bench.timing import Job, device_times
from tessreduce._backends.kernel import Kernel
from tessreduce._cuda import compiler
from tessreduce._cuda.device import Device, device_named
from tessreduce._planner.kernel import cost
from tessreduce._planner.kernel.launch import Launch
from tessreduce._planner.modes import big_size

_MOST_WRITTEN_BYTES = 2**30


def run(options: Namespace) -> Iterator[Row]:
    device = device_named(f"cuda:{torch.cuda.current_device()}")
    cases = workload_cases(options.workloads, ["float32", "bfloat16"])
    cases += [case for case, _ in random_cases(options.count, options.seed, options.dtypes)]
    decisions = [choice for case in cases for choice in choices(case, device.gpu)]
    launches = [[option.scheme.launch() for option in each.options] for each in decisions]

    variants = {launch.variant for each in launches for launch in each}
    progress(f"compiling {len(variants)} kernels for {sum(map(len, launches))} launches")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda variant: compiler.cubin(variant, device.architecture), variants))

    out = torch.empty(_MOST_WRITTEN_BYTES, dtype=torch.uint8, device=DEVICE)
    jobs = {
        (row, column): _job(decisions[row], launch, out, device)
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
        for option in [decisions[row].options[column]]
        if isinstance(microseconds, float)
    ]
    yield {"name": "all", "results": {}, "launches": timed}


def _job(choice: Choice, launch: Launch, out: torch.Tensor, device: Device) -> Job:
    kernel = Kernel(launch, device)

    def inputs() -> tuple[torch.Tensor]:
        if choice.is_first:
            return (fresh_grad(choice.case),)
        return (fresh((big_size(choice.task.axes),), choice.task.big[0].dtype.name),)

    return Job(lambda grad: kernel(0, grad.data_ptr(), out.data_ptr(), (0, 0, 0)), inputs)
