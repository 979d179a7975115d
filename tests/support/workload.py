"""A mix of calls on one array, for the tests of streams, threads, graphs and caches."""

import hashlib
import random
from functools import partial
from types import SimpleNamespace

import numpy as np

import tessreduce

from .host import assert_equal, normal
from .operations import OPERATIONS, Definition

SHAPE = (1040, 1028)

TURNOVER = 2100
"""Over twice as many shapes as any of the library's caches holds under `small_cache`."""


def run_mix(target, x):
    """Calls every function that runs on the target's backend. `x` is float32, of `SHAPE`."""
    return _mix(target, _library(target), x)


def assert_mix_is_right(target, results, values):
    for result, expected in zip(
        results, _mix(target, Definition, values.astype("float64")), strict=True
    ):
        assert_equal(target.get(result), expected.astype("float32"))


def bits_of(target, results):
    return [target.get(result).tobytes() for result in results]


def new_shapes(count=TURNOVER, start=0):
    """Different small shapes. They are shuffled, so the first few reach all the kernels needed."""
    shapes = [(40 + index // 400, 40 + index % 400) for index in range(start, start + count)]
    random.Random(start).shuffle(shapes)
    return shapes


def call_at_each_shape(target, shapes):
    """Calls `backward` at every shape, and `forward` or a fused layer at every other one."""
    library = _library(target)
    memory = target.put(np.zeros(max(rows * columns for rows, columns in shapes), "float32"))
    src = memory[:7]
    for index, shape in enumerate(shapes):
        x = memory[: shape[0] * shape[1]].reshape(shape)
        library.backward(x, shape[1:])
        if target.backend == "cutensor":
            continue
        if index % 2:
            library.forward(src, shape)
        else:
            (library.add if index % 4 else library.multiply)(x, src, tiled_axes=1)


def _library(target):
    functions = {name: getattr(tessreduce, name) for name in vars(Definition)}
    functions["backward"] = partial(tessreduce.backward, backend=target.backend)
    return SimpleNamespace(**functions)


def digest(target):
    results = run_mix(target, target.put(normal(SHAPE)))
    return hashlib.sha256(b"".join(bits_of(target, results))).hexdigest()


def _mix(target, library, x):
    calls = [each.large_on_cutensor for each in OPERATIONS]
    if target.backend != "cutensor":
        calls += [each.large for each in OPERATIONS]
    return [result for call in calls for result in call(library, x)]
