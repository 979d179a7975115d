"""The errors for an array in place of its shape, a traced offset, and too large a size."""

import importlib

import numpy as np
import pytest
from tests.support.targets import FRAMEWORKS, on

import tessreduce
from tessreduce import ArraySpec

X, SRC = np.ones((4, 6), "float32"), np.ones((2, 3), "float32")


@on(FRAMEWORKS)
@pytest.mark.parametrize("shape", [(3,), (2, 3), (1000, 1000)], ids=str)
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("src_dims", tessreduce.backward),
        ("src_dims", tessreduce.plan),
        ("dims", tessreduce.forward),
        ("shape", lambda _, array: ArraySpec(array)),
    ],
)
def test_an_array_for_its_shape(target, name, call, shape):
    with pytest.raises(TypeError, match=rf"^{name} .{{,120}}; pass its \.shape"):
        call(target.put(X), target.put(np.ones(shape, "float32")))


@pytest.mark.needs("jax")
@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: (0, n)], ids=["one", "tuple"])
def test_a_traced_offset(wrap):
    jax = importlib.import_module("jax")
    with pytest.raises(TypeError, match=r"^offset .* traced; .* static under jit"):
        jax.jit(lambda src, n: tessreduce.forward(src, (4, 6), offset=wrap(n)))(SRC, 1)


@on(FRAMEWORKS)
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("grad", lambda one, huge: tessreduce.backward(huge, ())),
        ("grad", lambda one, huge: tessreduce.plan(huge, (), backend="cutensor")),
        ("src_dims", lambda one, huge: tessreduce.backward(one, (2**26, 2**26 + 1))),
        ("dims", lambda one, huge: tessreduce.forward(one, (0, 10**30))),
        ("x", lambda one, huge: tessreduce.add(huge[:, :1], huge[:1])),
        ("pad_width", lambda one, huge: tessreduce.pad(one, 2**26)),
        ("repeats", lambda one, huge: tessreduce.repeat(one, 2**53)),
        ("reps", lambda one, huge: tessreduce.tile(one, 2**53)),
    ],
)
def test_sizes_past_the_limit(target, name, call):
    one = np.ones((1, 1), "float32")
    with pytest.raises(ValueError, match=rf"\b{name}\b.* the limit is 2\^52 elements"):
        call(target.put(one), target.put(np.broadcast_to(one, (2**26, 2**26 + 1))))
