"""No path builds a temporary that is larger than both its input and its result."""

import importlib
import itertools
import math

import numpy as np
import pytest
from tests.support import oracle
from tests.support.host import assert_equal, rounded, small_integers
from tests.support.targets import CPU, on

import tessreduce

SHRINKS, GROWS = (40, 3, "reflect"), (1, 2000, "constant")
ORDERS = sorted({*itertools.permutations([SHRINKS] * 3 + [GROWS])})
ORDERS += [
    (*[(2, 12, "reflect")] * 4, (2000, 2, "wrap")),
    (*[(12, 2, "edge")] * 4, (2, 2000, "wrap")),
]


def parts(axes):
    small, big, mode = zip(*axes)
    return small, big, {"offset": (-1,) * len(axes), "mode": mode}


@on(CPU)
@pytest.mark.parametrize("axes", ORDERS, ids=str)
def test_axes_that_shrink_go_before_those_that_grow(target, axes):
    small, big, formula = parts(axes)
    for name, shape, dims in ("forward", small, big), ("backward", big, small):
        values = small_integers(shape)
        array, function = target.put(values), getattr(tessreduce, name)
        expected = rounded(getattr(oracle, name)(values, dims, **formula), "float32")
        assert_equal(target.get(function(array, dims, **formula)), expected)
        taken = target.memory_taken_by(lambda: function(array, dims, **formula))  # noqa: B023
        assert taken < 4 * 4 * max(math.prod(small), math.prod(big))


def test_a_small_result_of_a_large_source():
    src = np.broadcast_to(np.float32(1), (200, 200, 200, 1))
    mode = ("reflect",) * 3 + ("constant",)
    result = tessreduce.forward(src, (3, 3, 3, 2000), offset=-1, mode=mode)
    assert result.sum((0, 1, 2)).tolist() == [0, 27] + [0] * 1998


@pytest.mark.needs("jax")
class TestJax:
    @pytest.fixture
    def jax(self):
        return importlib.import_module("jax")

    def largest_value(self, jaxpr):
        sizes = [math.prod(var.aval.shape) for eqn in jaxpr.eqns for var in eqn.outvars]
        inner = [eqn.params["jaxpr"] for eqn in jaxpr.eqns if "jaxpr" in eqn.params]
        return max([0, *sizes, *map(self.largest_value, inner)])

    @pytest.mark.parametrize("axes", ORDERS, ids=str)
    def test_axes_that_shrink_go_before_those_that_grow(self, jax, axes):
        small, big, formula = parts(axes)
        there = jax.make_jaxpr(lambda a: tessreduce.forward(a, big, **formula))(np.ones(small))
        back = jax.make_jaxpr(lambda a: tessreduce.backward(a, small, **formula))(np.ones(big))
        most = max(math.prod(small), math.prod(big))
        assert most <= max(map(self.largest_value, (there, back))) <= 4 * most

    @pytest.mark.parametrize(
        "layer",
        [
            lambda x, s, b: tessreduce.affine(x, s, b),
            lambda x, s, b: tessreduce.multiply(x, s[:4], tiled_axes=1),
            lambda x, s, b: tessreduce.multiply(x, s[:4], stretch=(4,)),
            lambda x, s, b: tessreduce.backward(x, (4,), weight=s),
        ],
        ids=["affine", "tiles", "blocks", "weight"],
    )
    def test_a_gradient_keeps_only_the_factors_as_they_are(self, jax, layer):
        x, s, b = (jax.numpy.ones(shape, "bfloat16") for shape in [(64, 16), (16,), (16,)])
        residuals = jax.tree.leaves(jax.vjp(layer, x, s, b)[1])
        assert x.nbytes <= sum(each.nbytes for each in residuals) <= x.nbytes + s.nbytes
