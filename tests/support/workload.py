"""A mix of calls on one array, for the tests of streams, threads, graphs and caches."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np

import tessreduce

from . import oracle
from .host import assert_equal

SHAPE = (1040, 1028)

TURNOVER = 2100
"""Over twice as many shapes as any of the library's caches holds under `small_cache`."""

_ORACLE = SimpleNamespace(
    backward=oracle.backward,
    forward=oracle.forward,
    add=partial(oracle.layer, "add"),
    multiply=partial(oracle.layer, "multiply"),
)


def run_mix(target, x):
    """Calls every function that runs on the target's backend. `x` is float32, of `SHAPE`."""
    return _mix(target, _library(target), x)


def assert_mix_is_right(target, results, values):
    for result, expected in zip(results, _mix(target, _ORACLE, values), strict=True):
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
    functions = {name: getattr(tessreduce, name) for name in vars(_ORACLE)}
    functions["backward"] = partial(tessreduce.backward, backend=target.backend)
    return SimpleNamespace(**functions)


def _mix(target, library, x):
    results = [
        library.backward(x, ()),
        library.backward(x, (4, 1)),
        library.backward(x, SHAPE[1:]),
        library.backward(x, (2,)),
        library.backward(x, (24, 20)),
        library.backward(x, (1100, 4), offset=(7, 0)),
    ]
    if target.backend != "cutensor":
        results += [
            library.backward(x, (4,), weight=x),
            library.forward(x[:7, :12], SHAPE, offset=-1),
            library.add(x, x[0]),
            library.multiply(x, x[:7, :12], tiled_axes=(0, 1)),
        ]
    return results
