"""Runs one problem on one target, and holds it to the oracle exactly.

Each check also proves that nothing outside the inputs was read (they lie among NaNs), that the
inputs were not written, and that all of `out` and nothing around it was.
"""

import math
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import tessreduce

from . import oracle
from .host import WIDE_FLOATS, allocation, assert_equal, poison, rounded, small_integers


def check_backward(target, problem):
    grad = stored(target, problem.shape, problem.dtype, problem.layout)
    weight = None
    if problem.weight_shape is not None:
        weight_dtype = problem.weight_dtype or problem.dtype
        weight = stored(target, problem.weight_shape, weight_dtype, problem.weight_layout, seed=1)
    expected = oracle.backward(grad, problem.src_dims, weight=weight, **problem.tiling)
    dtype = problem.result_dtype or target.sum_dtype(problem.dtype)

    options = problem.tiling
    out = None
    if problem.accumulate:
        out = stored(target, problem.src_shape, dtype, problem.src_layout, seed=2)
        expected = expected + oracle.widen(out)
        options["accumulate"] = True
    elif problem.out:
        out = problem.src_layout.store(poison(problem.src_shape, dtype), target.negative_strides)
    elif problem.result_dtype:
        options["dtype"] = target.dtype(dtype)
    expected = rounded(expected, dtype)

    def call(grad, weight, out):
        keywords = {"weight": weight, "out": out, **options}
        runner = target
        if target.backend == "cutensor":
            plan = tessreduce.plan(
                grad, problem.src_dims, backend=("cutensor", "kernel"), **keywords
            )
            assert plan.backend in allowed
            if plan.backend == "kernel":
                with pytest.raises(tessreduce.BackendError, match="cutensor"):
                    tessreduce.backward(grad, problem.src_dims, backend="cutensor", **keywords)
                runner = replace(target, backend="kernel")
        return runner.backward(grad, problem.src_dims, **keywords)

    allowed = cutensor_or_kernel(problem, grad, out)
    check_call(target, call, [grad, weight], out, expected)


def check_forward(target, problem):
    src = stored(target, problem.src_shape, problem.dtype, problem.src_layout)
    out = None
    if problem.out:
        writable = replace(problem.layout, steps=tuple(s or 1 for s in problem.layout.steps))
        out = writable.store(poison(problem.shape, problem.dtype), target.negative_strides)

    def call(src, out):
        return tessreduce.forward(src, problem.dims, out=out, **problem.tiling)

    check_call(target, call, [src], out, oracle.forward(src, problem.dims, **problem.tiling))


def check_layer(operation, target, problem, src_dtype=None, dtype=None):
    """`operation` is "add" or "multiply". The problem's weight shape, if any, is `x`'s."""
    x_shape, x_layout = problem.shape, problem.layout
    if problem.weight_shape is not None:
        x_shape, x_layout = problem.weight_shape, problem.weight_layout
    x = stored(target, x_shape, problem.dtype, x_layout)
    src = stored(target, problem.src_shape, src_dtype or problem.dtype, problem.src_layout, seed=1)
    options = problem.layer_options(x_shape)
    expected = oracle.layer(operation, x, src, **options)

    def call(x, src, _):
        return getattr(tessreduce, operation)(x, src, **options)

    check_call(target, call, [x, src], None, rounded(expected, dtype or problem.dtype))


def stored(target, shape, dtype, layout, seed=0):
    return layout.store(small_integers(shape, dtype, seed), target.negative_strides)


def cutensor_or_kernel(problem, grad, out):
    """The backends on which `backend=("cutensor", "kernel")` may run the problem.

    Both are allowed only where that turns on how the planner cuts boxes, or on a stride that is
    never stepped along.
    """
    arrays = [array for array in (grad, out) if array is not None]
    flipped = [n for array in arrays for n, step in zip(array.shape, array.strides) if step < 0]
    axes = list(zip(reversed(problem.shape), reversed(problem.src_dims)))
    boxes = math.prod(2 for extent, period in axes if extent > period > 0 and extent % period)
    if (
        problem.dtype not in WIDE_FLOATS
        or problem.result_dtype not in (None, problem.dtype)
        or problem.weight_shape is not None
        or grad.size == 0
        or any(extent > 1 for extent in flipped)
        or (boxes > 8 and problem.stretch == 1)
    ):
        return {"kernel"}
    if problem.mode != "wrap" or problem.stretch != 1:
        return {"cutensor", "kernel"}  # `test_modes.py` has a table of which it takes.
    if problem.offset is not None:
        boxes *= math.prod(2 for _, period in axes if period > 1)
    return {"cutensor", "kernel"} if flipped or boxes > 8 else {"cutensor"}


def check_values(target, values, src_dims, **tiling):
    """For a NumPy array whose sums are exact in float32. Returns the result."""
    result = target.fold(values, src_dims, **tiling)
    expected = oracle.backward(values, src_dims, **tiling)
    assert_equal(result, rounded(expected, target.sum_dtype(values.dtype.name)))
    return result


@contextmanager
def unchanged(target, *arrays):
    """Fails if the block changes a byte in or around any of the arrays."""
    before = [target.bytes_around(array) for array in arrays]
    yield
    for array, memory in zip(arrays, before):
        assert np.array_equal(target.bytes_around(array), memory), "an array was written to"


def check_call(target, call, inputs, out, expected):
    *inputs, given = (None if each is None else target.put(each) for each in (*inputs, out))
    with unchanged(target, *(array for array in inputs if array is not None)):
        result = call(*inputs, given)
    assert target.owns(result)
    actual = target.get(result)
    assert_equal(actual, expected)
    if out is not None:
        assert result is given
        actual[...] = out
        before, after = allocation(out)[0], allocation(actual)[0]
        assert np.array_equal(after[: before.size], before), "memory around out was written to"
