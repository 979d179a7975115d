"""Small problems that between them make our kernels run in every way that they can.

The planner keeps most variants for large problems. Here a small one is given each of the launches
that the planner weighs, not just the one that it would pick.
"""

import math
import random
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tessreduce._dtypes import DTYPES
from tessreduce._layout import Layout
from tessreduce._planner import kernel
from tessreduce._planner.gpu import DEFAULT_GPU
from tessreduce._planner.kernel.direct import Direct
from tessreduce._planner.kernel.spread import plan_spread
from tessreduce._planner.kernel.task import Task
from tessreduce._problem import Echo, dense_like, fold_problem, forward_problem, layer_problem
from tessreduce._tiling import tiling_for_backward

FOLDS = ("plain", "weighted", "echo")
SPREADS = ("copy", "multiply")
ROLES = (*FOLDS, *SPREADS)
SIZES = ("int8", "bfloat16", "float32", "float64", "complex128")
"""One dtype of each size: within a size, variants differ only in a conversion."""

_TINY_GPU = DEFAULT_GPU._replace(multiprocessors=1, threads_per_multiprocessor=64)
_EXTENTS = (2, 3, 5, 6, 9, 12, 16, 31, 32, 64, 66, 68, 128, 259, 1024, 4100)

# What tells one path through a kernel from another. Rank only sets how often a loop is unrolled.
_TRAITS = (
    *("WIDTH", "SWEEP", "UNROLL", "RUN", "WHOLE_VECTORS", "MASKS", "TRANSPOSES", "MOTION"),
    *("GRAD_ACCESS", "OUT_ACCESS", "SRC_ACCESS", "X_ACCESS"),
)


class Specimen(NamedTuple):
    problem: object
    launches: tuple


def kind_of(launch):
    settings = dict(launch.variant.settings)
    return launch.variant.family, launch.clustered, *(settings.get(trait) for trait in _TRAITS)


@cache
def specimens(role, dtype):
    """One for each kind of first launch. Every fifth has 64-bit indices."""
    rng = random.Random(f"{role} {dtype}")
    found = {}
    count = 1200 if role == "plain" else 600 if role in SPREADS else 40
    problems = [_random_problem(rng, role, DTYPES[dtype]) for _ in range(count)]
    if role == "plain":
        problems += _short_runs(DTYPES[dtype])
    for problem in problems:
        for launch, launches in _ways_to_run(problem, role):
            if kind_of(launch) not in found:
                wide = len(found) % 5 == 4
                chain = tuple(_with_wide_indices(each) if wide else each for each in launches())
                found[kind_of(launch)] = Specimen(problem, chain)
    return found


def host_array(layout, rng):
    """Small integers at `layout`, in an allocation that ends with the array's last element."""
    size = layout.dtype.size
    start = layout.misalignment // size
    length = start + sum((n - 1) * stride for n, stride in zip(layout.shape, layout.strides)) + 1
    memory = rng.integers(-3, 4, length).astype(layout.dtype.name)
    if layout.dtype.kind == "complex":
        memory.imag = rng.integers(-3, 4, length)
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, memory.dtype, memory, start * size, strides)


def _ways_to_run(problem, role):
    """Each first launch, with a function that gives the whole chain."""
    if role in SPREADS:
        launches = plan_spread(problem, _TINY_GPU)
        yield launches[0], lambda: launches
        return
    task, limit = Task.of(problem), 2**22
    options = [*kernel.whole_options(task, DEFAULT_GPU)]
    options += kernel.partial_options(task, DEFAULT_GPU, limit)
    # Direct's options are few, and each is a kind of its own. Those of the others are many.
    direct = [option for option in options if isinstance(option.scheme, Direct)]
    clustered = [option for option in options if option.scheme.split.clustered]
    for option in direct + _sample(options, 8) + _sample(clustered, 4):
        yield option.scheme.launch(), lambda o=option: kernel.launches(task, o, DEFAULT_GPU, limit)


def _sample(options, most):
    return random.Random(0).sample(options, min(len(options), most))


def _with_wide_indices(launch):
    return launch._replace(variant=launch.variant._replace(index_bits=64))


def _random_problem(rng, role, dtype):
    shape = (2**20,)
    while math.prod(shape) > 20_000:
        shape = tuple(rng.choices(_EXTENTS, k=rng.randint(1, 3)))
    periods = tuple(rng.choice([1, n, n, n // 2, n + 8, rng.randint(1, n), 8]) for n in shape)
    if rng.random() < 0.2:
        shape, periods = (*shape, rng.randint(2, 9)), (*periods, 1)
    elif rng.random() < 0.1:  # rows long enough for several blocks to share
        shape, periods = (rng.randint(2, 5), rng.choice([4096, 4099])), (2, 1)
    tiling = tiling_for_backward(shape, periods, 0, rng.choice([0, 0, 0, 8, 3]))
    big, other, small = (_random_layout(rng, each, dtype) for each in (shape, shape, periods))
    if role == "copy":
        return forward_problem(tiling, small, big)
    if role == "multiply":
        return layer_problem(tiling, "multiply", big, small, dtype)
    weight = None if role == "plain" else rng.choice([big, other])
    problem = fold_problem(tiling, big, weight, None, small, rng.random() < 0.1, None)
    if role == "echo":
        return problem._replace(echo=Echo(small, dense_like(weight, dtype)))
    return problem


def _short_runs(dtype):
    """Every length, in whole vectors and not: too rare among the random problems."""
    for run, (rows, period) in product(range(2, 10), [(64, 64), (67, 67), (67, 32), (64, 67)]):
        grad, out = (Layout.dense(shape, dtype, "cuda:0") for shape in ((rows, run), (period, 1)))
        tiling = tiling_for_backward(grad.shape, out.shape, 0, 0)
        yield fold_problem(tiling, grad, None, None, out, False, None)


def _random_layout(rng, shape, dtype):
    order = list(range(len(shape)))
    if rng.random() < 0.2:
        rng.shuffle(order)
    stored = tuple(extent + rng.choice([0] * 8 + [1, 2]) for extent in shape)
    step = rng.choice([1] * 15 + [2])
    strides = tuple(step * stride for stride in Layout.dense(stored, dtype, "", order).strides)
    return Layout(shape, strides, dtype, "cuda:0", rng.choice([0, 0, 0, 1, 2]) * dtype.size % 16)
