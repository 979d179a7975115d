"""Times our kernels with other values for fields of the planners' `Tuning` record.

It alone reaches into the library's private modules.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import tessreduce
from bench.cases import MID_SIZE, WORKLOADS, Case, workload_cases
from bench.contenders.gradient import gradient_contest
from bench.contest import Contender, Contest, hold
from bench.inputs import fresh_grad
from bench.random_cases import model_cases
from bench.results import KERNEL, Row
from tessreduce._frameworks.torch import FRAMEWORK
from tessreduce._ops.tessellate import tuning


def run(options: Namespace) -> Iterator[Row]:
    yield from hold(contests(options))


def contests(options: Namespace) -> list[Contest]:
    entrants = {KERNEL: partial(_tuned, tuning.TUNING)}
    for name, value in options.settings:
        entrants[f"{name}={value}"] = partial(_tuned, replace(tuning.TUNING, **{name: value}))
    groups = {
        "workloads": workload_cases(WORKLOADS, options.dtypes),
        "mid-size": workload_cases(MID_SIZE, options.dtypes),
        "drawn": model_cases(options.count, options.seed, options.dtypes),
    }
    return [
        gradient_contest(case, entrants, part=group)
        for group, cases in groups.items()
        for case in cases
    ]


def _tuned(constants: tuning.Tuning, case: Case) -> Contender:
    problem = tessreduce.plan(fresh_grad(case), case.src, backend="kernel")._problem
    with patch.object(tuning, "TUNING", constants):
        run = FRAMEWORK.lower(problem)
    return Contender(lambda grad: run(grad, None, None))
