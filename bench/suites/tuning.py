"""Times our kernels with other values of the constants that choose their launch settings.

It alone reaches into the library's private modules.
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from types import ModuleType
from unittest.mock import patch

import tessreduce
from bench.cases import MID_SIZE, WORKLOADS, Case, workload_cases
from bench.contest import Contender, hold
from bench.gradient import gradient_contest
from bench.inputs import fresh_grad
from bench.random_cases import model_cases
from bench.results import KERNEL, Row
from tessreduce._frameworks.torch import FRAMEWORK
from tessreduce._ops.tessellate.cuda.rules import few_terms, passes, threads
from tessreduce._ops.tessellate.cuda.rules import window_choice as windows


def run(options: Namespace) -> Iterator[Row]:
    entrants = {KERNEL: partial(_with_setting, None)}
    for name, value in options.settings:
        entrants[f"{name}={value}"] = partial(_with_setting, (_home_of(name), name, value))
    groups = {
        "workloads": workload_cases(WORKLOADS, options.dtypes),
        "mid-size": workload_cases(MID_SIZE, options.dtypes),
        "drawn": model_cases(options.count, options.seed, options.dtypes),
    }
    contests = [
        gradient_contest(case, entrants, part=group)
        for group, cases in groups.items()
        for case in cases
    ]
    yield from hold(contests)


def _home_of(constant: str) -> ModuleType:
    for module in few_terms, passes, threads, windows:
        if hasattr(module, constant):
            return module
    raise AttributeError(f"no launch rule has a constant called {constant}")


def _with_setting(setting: tuple[ModuleType, str, float] | None, case: Case) -> Contender:
    problem = tessreduce.plan(fresh_grad(case), case.src, backend="kernel")._problem
    with patch.object(*setting) if setting else nullcontext():
        run = FRAMEWORK.lower(problem)
    return Contender(lambda grad: run(grad, None, None))
