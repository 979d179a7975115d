"""The `cutensor` backend: a reduction as one or two einsums, on NVIDIA's library."""

import importlib
from functools import cache

from tessreduce._core.errors import INSTALL_CUTENSOR, Unavailable, brief
from tessreduce._core.program import Gpu, Program, Runner
from tessreduce._runtime import cuda
from tessreduce._runtime.memory import CudaMemory

from .. import tuning
from ..problems import Reduce
from . import rules, steps


def plan(problem: Reduce, gpu: Gpu) -> Program:
    rules.check_supported(problem, gpu, tuning.TUNING)
    real = steps.as_real(problem)
    if problem.backends == "auto":
        rules.check_fast_enough(real, gpu, tuning.TUNING)
    return Program(problem, *steps.plan_reduce(real, tuning.TUNING))


def probe(program: Program) -> None:
    """Ask cuTENSOR for every plan, so that a refusal comes before anything is written."""
    if reason := cuda.why_no_gpu() or why_no_cutensor():
        raise Unavailable(reason)
    from . import binding

    binding.plan_all(program)


def load(program: Program, memory: CudaMemory) -> Runner:
    from . import binding

    return binding.load(program, memory)


def version() -> str:
    number = importlib.import_module(".binding", __name__).lib.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@cache
def why_no_cutensor() -> str | None:
    try:
        version()
    except Exception as error:  # A broken install can fail in any way.
        return f"cuTENSOR could not be loaded ({brief(error)}); {INSTALL_CUTENSOR}"
    return None
