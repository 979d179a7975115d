"""The launches that the kernel's planner weighs, for fitting its cost model.

This and `suites/fit.py` reach into the library's private modules.
"""

import random
from collections.abc import Hashable
from operator import itemgetter

import tessreduce
from bench.cases import ITEMSIZE, Case
from tessreduce._planner import kernel
from tessreduce._planner.gpu import Gpu
from tessreduce._planner.kernel.task import Task

_BEST, _OTHERS = 28, 24


def options(case: Case, gpu: Gpu) -> list[kernel.Option]:
    """First launches: the best by today's model, the best of each kind, and a few at random."""
    spec = tessreduce.ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
    problem = tessreduce.plan(spec, case.src, backend="array-api")._problem
    grad = problem.grad._replace(misalignment=case.start * ITEMSIZE[case.dtype] % 16)
    task = Task.of(problem._replace(grad=grad))
    partial = kernel.partial_options(task, gpu, kernel.scratch_limit(problem))
    timed = [
        (each.microseconds(gpu), each) for each in (*kernel.whole_options(task, gpu), *partial)
    ]
    timed.sort(key=itemgetter(0))
    hopeless = 1.25 * timed[0][0] + min(0.7 * timed[0][0], 4)
    near = [option for time, option in timed if time <= hopeless]

    of_kind = {_kind(option): index for index, option in reversed(list(enumerate(near)))}
    others = range(_BEST, len(near))
    drawn = random.Random(0).sample(others, min(_OTHERS, len(others)))
    wanted = {*range(_BEST), *sorted(of_kind.values())[:_OTHERS], *drawn}
    return [option for index, option in enumerate(near) if index in wanted]


def _kind(option: kernel.Option) -> Hashable:
    launch = option.scheme.launch()
    return launch.variant, launch.clustered, launch.threads >= 512, option.periods
