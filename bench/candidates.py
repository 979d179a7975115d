"""The launches that the kernel's planner weighs, for fitting its cost model.

Alone in `bench`, this reaches into the library's private modules.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

import tessreduce
from bench.cases import ITEMSIZE, Case
from tessreduce._planner import kernel
from tessreduce._planner.gpu import Gpu
from tessreduce._planner.kernel.task import Task

_BEST, _OTHERS = 16, 14
_MOST_SLOWDOWN = 2


class Choice(NamedTuple):
    """One decision of the planner, and some of its options."""

    case: Case
    task: Task
    options: list[kernel.Option]
    is_first: bool


def choices(case: Case, gpu: Gpu) -> Iterator[Choice]:
    """The first launch, and if the best one leaves partial sums, the second."""
    spec = tessreduce.ArraySpec(case.grad, case.dtype, element_strides=case.element_strides)
    problem = tessreduce.plan(spec, case.src, backend="array-api")._problem
    grad = problem.grad._replace(misalignment=case.start * ITEMSIZE[case.dtype] % 16)
    task = Task.of(problem._replace(grad=grad))
    partial = kernel.partial_options(task, gpu, kernel.scratch_limit(problem))
    options = _sample([*kernel.whole_options(task, gpu), *partial], gpu)
    yield Choice(case, task, options, is_first=True)
    if periods := options[0].periods:
        rest = task.rest(periods, options[0].scheme.splits)
        options = _sample([*kernel.whole_options(rest, gpu)], gpu)[: _BEST // 2]
        yield Choice(case, rest, options, is_first=False)


def _sample(options: list[kernel.Option], gpu: Gpu) -> list[kernel.Option]:
    """The best by today's model, the best of each variant, and a few more that are not hopeless."""
    timed = sorted(((option.microseconds(gpu), option) for option in options), key=lambda t: t[0])
    near = [option for time, option in timed if time <= _MOST_SLOWDOWN * timed[0][0]]
    of_variant = {o.scheme.launch().variant: i for i, o in reversed(list(enumerate(near)))}
    others = range(_BEST, len(near))
    drawn = random.Random(0).sample(others, min(_OTHERS, len(others)))
    wanted = {*range(_BEST), *of_variant.values(), *drawn}
    return [option for index, option in enumerate(near) if index in wanted]
