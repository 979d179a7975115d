"""Small problems that between them make our kernels run in every way that they can.

The rules keep most variants for large problems. Here small ones are planned for GPUs so small or
so slow that they count as large.
"""

import math
import random
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np

from tessreduce._core.dtypes import DTYPES
from tessreduce._core.errors import Declined
from tessreduce._core.layout import Layout
from tessreduce._core.program import H200
from tessreduce._ops.tessellate import cuda, tuning
from tessreduce._ops.tessellate.axes import are_regular, split_whole_blocks
from tessreduce._ops.tessellate.functions import layer_problem
from tessreduce._ops.tessellate.index_map import IndexMap
from tessreduce._ops.tessellate.problems import Expand, Reduce, Source

from .problems import MODES, draw_mapped_axis

GRADIENTS = ("paired", "crossed", "shared")
"""With a bias that lines up like the source, with one that does not, and with a broadcast x."""
REDUCTIONS = ("plain", "weighted", "fused", "gathered", "blocks", *GRADIENTS, "staged")
EXPANSIONS = ("copy", "multiply", "resize", "scale", "affine", "transpose")
IN_BOXES = {"staged": REDUCTIONS[:6], "transpose": EXPANSIONS[:5]}
"""These kernels have roles of their own, which draw the problems of these others."""
LEAST_SIZES_OF_BOXES = "staged_min_us", "staged_rows_min_us", "transpose_min_bytes"
ROLES = (*REDUCTIONS, *EXPANSIONS)
IRREGULAR = {"gathered": "plain", "blocks": "fused", "resize": "copy", "scale": "multiply"}
"""The roles with modes or stretches, each with its regular twin."""
SIZES = ("int8", "bfloat16", "float32", "float64", "complex128")
"""One dtype of each size: within a size, variants differ only in a conversion."""

_GPUS = [
    H200._replace(multiprocessors=count, threads=count * each, bandwidth=bandwidth)
    for (count, each), bandwidth in product([(1, 64), (8, 2048), (132, 2048)], [1e3, 3e4, 4.8e6])
]
_EXTENTS = (2, 3, 5, 6, 9, 12, 16, 31, 32, 64, 66, 68, 128, 259, 1024, 4100)

# What tells one path through a kernel from another. Rank only sets how often a loop is unrolled.
_TRAITS = (
    *("WIDTH", "UNROLL", "TERMS_AT_ONCE", "RUN", "WHOLE_VECTORS", "MASKS", "TRANSPOSES"),
    *("GRAD_ACCESS", "OUT_ACCESS", "X_ACCESS", "HAS_ZEROS", "MARGIN_STEP", "SRC"),
    *("PAIRED", "STEPS", "SUMS_LANES", "COLLAPSES", "PEELS"),
)


_BOX_TRAITS = (
    *("LOOPS", "STAGGERS", "RAGGED", "GRAD_ACROSS", "WEIGHT_ACROSS", "SRC_IS_LIKE_OUT", "PAIRED"),
    *("ACROSS", "HAS_ZEROS", "WHOLE_VECTORS"),
)
"""For the kernels that work in boxes, it matters only whether each of these is zero."""


def kind_of(launch):
    constants = dict(launch.variant.constants)
    if launch.variant.kernel in IN_BOXES:
        traits = [bool(constants.get(name)) for name in _BOX_TRAITS]
        traits += constants.get("LANES", 1) > 1, constants["UNROLL"] > 1
        return launch.variant.kernel, *traits, *map(constants.get, ("SRC_ACCESS", "BIAS_ACCESS"))
    irregular = constants.get("IRREGULAR", 0)
    traits = *map(constants.get, _TRAITS), irregular & 1, bool(constants.get("MARGIN_ELEMENTS"))
    traits += (constants.get("STORED", 1) > 1,)
    if launch.variant.kernel == "rows" and not constants["COLLAPSES"]:  # Is a last vector partial?
        traits += (launch.params["reduce"]["out"][0]["period"] % constants["WIDTH"] > 0,)
    if (
        constants.get("SOURCES") == 2
    ):  # Each way to read one source beside each access of the other.
        traits = constants["SRC"].access, *constants["BIAS"][:2], constants["WHOLE_VECTORS"]
    return launch.variant.kernel, launch.clustered, *traits


@cache
def specimens(role, dtype):
    """A program for each kind of first launch. Every fifth has 64-bit indices."""
    rng = random.Random(f"{role} {dtype}")
    if role in IN_BOXES:
        return _specimens_in_boxes(rng, role, DTYPES[dtype])
    with patch.object(tuning, "TUNING", replace(tuning.TUNING, staged_min_us=math.inf)):
        return _specimens(rng, role, dtype)


def _specimens_in_boxes(rng, kernel, dtype):
    """Half of the problems get small boxes, so that they have many."""
    found, anywhere = {}, replace(tuning.TUNING, **dict.fromkeys(LEAST_SIZES_OF_BOXES, 0))
    tunings = anywhere, replace(anywhere, staged_thread_bytes=16, transpose_box_bytes=2048)
    for index in range(600):
        role = rng.choice(IN_BOXES[kernel])
        draw = _random_layer if role in ("affine", "paired") else _random_problem
        problem = _reordered(rng, draw(rng, role, dtype))
        with patch.object(tuning, "TUNING", tunings[index % 2]):
            program = cuda.plan(problem, _GPUS[0])
        if program.steps[0].variant.kernel == kernel:
            found.setdefault(kind_of(program.steps[0]), _widened_if(len(found) % 5 == 4, program))
    return found


def _reordered(rng, problem):
    """Makes the big arrays dense, and most often gives one array another memory order."""

    def dense(layout):
        order = rng.sample(range(len(layout.shape)), len(layout.shape))
        found = Layout.dense(layout.shape, layout.dtype, layout.device, order)
        return found._replace(misalignment=layout.misalignment)

    if isinstance(problem, Expand):
        x = problem.x and problem.out.broadcast_to(problem.out.shape)
        return problem._replace(x=x, src=dense(problem.src))
    if not problem.weight:
        return problem._replace(grad=dense(problem.grad))
    weight = problem.grad_x or dense(problem.weight)
    grad = dense(problem.grad) if rng.random() < 0.6 else weight
    return problem._replace(grad=grad, weight=weight)


def _specimens(rng, role, dtype):
    found = {}
    gpus = _GPUS[:1] if role in EXPANSIONS or role in IRREGULAR else _GPUS
    count = 1500 if role == "plain" else 600 if role in (*EXPANSIONS, "gathered") else 300
    draw = _random_layer if role in ("affine", *GRADIENTS) else _random_problem
    problems = [draw(rng, role, DTYPES[dtype]) for _ in range(count)]
    if role in ("plain", "weighted", "fused"):
        problems += _rare_problems(role, DTYPES[dtype])
    eager_clusters = replace(tuning.TUNING, unsplit_steps=1)  # Clusters then pay at any size.
    for problem in problems:
        if role in IRREGULAR and not _needs_irregular_kernel(problem):
            continue
        programs = [*_programs(problem, gpus)]
        with patch.object(tuning, "TUNING", eager_clusters):
            programs += _programs(problem, gpus[4:6] + gpus[7:])
        for program in programs:
            program = _widened_if(len(found) % 5 == 4, program)
            kind = kind_of(program.steps[0])
            if role not in GRADIENTS[1:] or kind[0] == "cross":
                found.setdefault(
                    (*kind, min(len(program.steps), 3)) if role in GRADIENTS else kind, program
                )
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


def _programs(problem, gpus):
    for gpu in gpus:
        with suppress(Declined):
            yield cuda.plan(problem, gpu)


def _needs_irregular_kernel(problem):
    return not are_regular(tuple(split_whole_blocks(problem.index_map.axes())))


def _widened_if(condition, program):
    """Gives its launches 64-bit indices."""
    steps = [step._replace(variant=step.variant._replace(index_bits=64)) for step in program.steps]
    return program._replace(steps=tuple(steps)) if condition else program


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
        return layer_problem("multiply", big, dtype, Source(index_map, small))
    weight = None if role == "plain" else rng.choice([big, other])
    problem = Reduce(index_map, big, weight, small, accumulate=rng.random() < 0.1)
    return (
        problem._replace(src=small, grad_x=weight.dense_like(dtype)) if role == "fused" else problem
    )


def _random_layer(rng, role, dtype):
    """`affine`, or its gradients. Mostly in whole vectors, which the cross kernel needs."""
    shape = (2**20,)
    while math.prod(shape) > 40_000:
        shape = tuple(rng.choices(_EXTENTS, k=rng.randint(1 if role == "affine" else 2, 4)))

    def small(tiles=True):
        choices = [[1, 1, n, n, n] + [n // 2, rng.randint(1, n + 2)] * tiles for n in shape]
        return tuple(map(rng.choice, choices))

    def source(periods, offset=0):
        layout = _random_layout(rng, periods, dtype, is_tidy)
        return Source(IndexMap.of(shape, periods, (offset,) * len(shape)), layout)

    def fresh(each):
        return each._replace(layout=each.layout.dense_like(dtype))

    is_tidy = rng.random() < (0.5 if role in ("affine", "paired") else 0.9)
    big = _random_layout(rng, shape, dtype, is_tidy)
    src = source(small(), rng.choice([0, 0, 3]) if role == "shared" else 0)
    alike = role == "paired" and rng.random() < 0.8
    bias = source(src.layout.shape if alike else small())
    if role == "affine":
        return layer_problem("affine", big, dtype, src, bias)
    x = _random_layout(rng, small(tiles=False), dtype, is_tidy) if role == "shared" else big
    gradients = x.dense_like(dtype), None if role == "shared" else fresh(bias)
    weight, out = x.broadcast_to(shape), fresh(src).layout
    return Reduce(src.index_map, big, weight, out, False, "auto", src.layout, *gradients)


def _rare_problems(role, dtype):
    """Short runs of every length, deep columns, and rows and periods of every grain."""
    lengths = [(64, 64), (67, 67), (67, 32), (64, 67), (67, 72), (128, 64)]
    shapes = [((n, run), (period, 1)) for run, (n, period) in product(range(2, 10), lengths)]
    shapes += [((n,), (64,)) for n in (16382, 2**16)]
    shapes += [((40, n), (40, period)) for n, period in [(115, 23), (116, 23), (113, 16)]]
    grains = (1, 2, 4, 8)
    shapes += [((3, n + grain), (3, 1)) for n, grain in product((64, 192, 1024, 8192), grains)]
    for grain, tiles, ragged in product(grains, (3, 7, 100), (0, 1)):
        period = grain * (2700 // tiles + 1 | 1)
        shapes.append(((period * tiles + ragged,), (period,)))
    for shape, periods in shapes:
        grad, out = (Layout.dense(each, dtype, "cuda:0") for each in (shape, periods))
        weight = None if role == "plain" else grad
        problem = Reduce(IndexMap.of(shape, periods, ()), grad, weight, out)
        yield problem._replace(src=out, grad_x=grad) if role == "fused" else problem


def _random_layout(rng, shape, dtype, is_tidy=False):
    if is_tidy:
        return Layout.dense(shape, dtype, "cuda:0")
    order = list(range(len(shape)))
    if rng.random() < 0.2:
        rng.shuffle(order)
    stored = tuple(extent + rng.choice([0] * 8 + [1, 2]) for extent in shape)
    step = rng.choice([1] * 15 + [2])
    strides = tuple(step * stride for stride in Layout.dense(stored, dtype, "", order).strides)
    return Layout(shape, strides, dtype, "cuda:0", rng.choice([0, 0, 0, 1, 2]) * dtype.size % 16)
