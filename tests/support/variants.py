"""Small problems that between them make our kernels run in every way that they can.

The rules keep most variants for large problems. Here small ones are planned for GPUs so small or
so slow that they count as large.
"""

import math
import random
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np

from tessreduce._backends import cuda
from tessreduce._core.axes import are_regular, split_whole_blocks
from tessreduce._core.checks import binary_problem
from tessreduce._core.dtypes import DTYPES
from tessreduce._core.index_map import IndexMap
from tessreduce._core.layout import Layout
from tessreduce._core.problem import Expand, Reduce
from tessreduce._core.program import H200

from .problems import MODES, draw_mapped_axis

REDUCTIONS = ("plain", "weighted", "fused", "gathered", "blocks")
EXPANSIONS = ("copy", "multiply", "resize", "scale")
ROLES = (*REDUCTIONS, *EXPANSIONS)
IRREGULAR = {"gathered": "plain", "blocks": "fused", "resize": "copy", "scale": "multiply"}
"""The roles with modes or stretches, each with its regular twin."""
SIZES = ("int8", "bfloat16", "float32", "float64", "complex128")
"""One dtype of each size: within a size, variants differ only in a conversion."""

_GPUS = [
    H200._replace(multiprocessors=count, threads=count * threads, bandwidth=bandwidth)
    for (count, threads), bandwidth in product([(1, 64), (8, 2048), (132, 2048)], [1e3, 3e4, 4.8e6])
]
_EXTENTS = (2, 3, 5, 6, 9, 12, 16, 31, 32, 64, 66, 68, 128, 259, 1024, 4100)

# What tells one path through a kernel from another. Rank only sets how often a loop is unrolled.
_TRAITS = (
    *("WIDTH", "UNROLL", "TERMS_AT_ONCE", "RUN", "WHOLE_VECTORS", "MASKS", "TRANSPOSES", "MOTION"),
    *("GRAD_ACCESS", "OUT_ACCESS", "SRC_ACCESS", "X_ACCESS"),
    *("HAS_ZEROS", "MARGIN_STEP", "STREAMS_SRC", "SRC_SHARERS", "LONG_ROWS"),
)


def kind_of(launch):
    constants = dict(launch.variant.constants)
    irregular = constants.get("IRREGULAR", 0)
    traits = *map(constants.get, _TRAITS), irregular & 1, bool(constants.get("MARGIN_ELEMENTS"))
    return launch.variant.kernel, launch.clustered, *traits


@cache
def specimens(role, dtype):
    """A program for each kind of first launch. Every fifth has 64-bit indices."""
    rng = random.Random(f"{role} {dtype}")
    found = {}
    gpus = _GPUS[:1] if role in EXPANSIONS or role in IRREGULAR else _GPUS
    count = 1500 if role == "plain" else 600 if role in (*EXPANSIONS, "gathered") else 300
    problems = [_random_problem(rng, role, DTYPES[dtype]) for _ in range(count)]
    if role == "plain":
        problems += _rare_problems(DTYPES[dtype])
    for problem in problems:
        if role in IRREGULAR and not _needs_irregular_kernel(problem):
            continue
        programs = [cuda.plan(problem, gpu) for gpu in gpus]
        with patch.object(cuda.tuning, "UNSPLIT_STEPS", 1):  # Clusters then pay at any size.
            programs += [cuda.plan(problem, gpu) for gpu in gpus[4:6] + gpus[7:]]
        for program in programs:
            if len(found) % 5 == 4:
                program = program._replace(steps=tuple(map(_with_wide_indices, program.steps)))
            found.setdefault(kind_of(program.steps[0]), program)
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


def _needs_irregular_kernel(problem):
    return not are_regular(tuple(split_whole_blocks(problem.index_map.axes())))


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
    index_map = IndexMap.of(shape, periods, (rng.choice([0, 0, 0, 8, 3]),) * len(shape))
    if role in IRREGULAR:
        modes = MODES if role in ("gathered", "resize") else ("wrap",)
        periods, *formula = zip(*[draw_mapped_axis(rng, extent, modes) for extent in shape])
        index_map = IndexMap.of(shape, periods, *formula)
        role = rng.choice(["plain"] * 3 + ["weighted"]) if role == "gathered" else IRREGULAR[role]
    big, other, small = (_random_layout(rng, each, dtype) for each in (shape, shape, periods))
    if role == "copy":
        return Expand(index_map, "copy", None, small, big)
    if role == "multiply":
        return binary_problem(index_map, "multiply", big, small, dtype)
    weight = None if role == "plain" else rng.choice([big, other])
    problem = Reduce(index_map, big, weight, small, accumulate=rng.random() < 0.1)
    return (
        problem._replace(src=small, grad_x=weight.dense_like(dtype)) if role == "fused" else problem
    )


def _rare_problems(dtype):
    """Short runs of every length, and deep columns, in whole vectors and not."""
    lengths = [(64, 64), (67, 67), (67, 32), (64, 67), (67, 72), (128, 64)]
    shapes = [((n, run), (period, 1)) for run, (n, period) in product(range(2, 10), lengths)]
    shapes += [((n,), (64,)) for n in (16382, 2**16)]
    for shape, periods in shapes:
        grad, out = (Layout.dense(each, dtype, "cuda:0") for each in (shape, periods))
        yield Reduce(IndexMap.of(shape, periods, ()), grad, None, out)


def _random_layout(rng, shape, dtype):
    order = list(range(len(shape)))
    if rng.random() < 0.2:
        rng.shuffle(order)
    stored = tuple(extent + rng.choice([0] * 8 + [1, 2]) for extent in shape)
    step = rng.choice([1] * 15 + [2])
    strides = tuple(step * stride for stride in Layout.dense(stored, dtype, "", order).strides)
    return Layout(shape, strides, dtype, "cuda:0", rng.choice([0, 0, 0, 1, 2]) * dtype.size % 16)
