"""NumPy arrays in the other byte order, and beside JAX arrays."""

import importlib

import numpy as np
import pytest
from tests.support.host import assert_equal, small_integers

from tessreduce import add, affine, backward, forward, multiply, plan


def swapped(values):
    return values.astype(values.dtype.newbyteorder())


def test_a_big_endian_out():
    out = np.zeros(5, ">i4")
    assert forward(np.array([1, 2, 3], ">i4"), 5, out=out).tolist() == [1, 2, 3, 1, 2]


@pytest.mark.parametrize(
    "dtype", ["int16", "uint32", "int64", "float16", "float32", "float64", "complex64"]
)
@pytest.mark.parametrize("mode", ["wrap", "reflect", "constant"])
@pytest.mark.parametrize("shape", [(5, 7), (160, 2048)], ids=str)
def test_byte_order_changes_no_value(dtype, mode, shape):
    small = (2, shape[1] // 2)
    big, src = small_integers(shape, dtype), small_integers(small, dtype, 1)
    formula = {"offset": (0, -(mode != "wrap")), "mode": mode}
    calls = [
        lambda put: forward(put(src), shape, out=put(np.zeros_like(big)), **formula),
        lambda put: forward(src, shape, out=put(np.zeros_like(big)), **formula),
        lambda put: backward(put(big), small, out=put(np.zeros_like(src)), **formula),
        lambda put: backward(big, small, weight=put(big), out=put(src), accumulate=True, **formula),
        lambda put: affine(put(big), put(src), put(src), stretch=(3, 2), tiled_axes=(0, 1)),
    ]
    for call in calls:
        assert np.array_equal(call(swapped), call(np.copy))


def test_a_swapped_half_is_rounded_once():
    out = swapped(np.zeros(1, "float16"))
    assert backward(swapped(np.array([1, 2.0**-11, 2.0**-40])), 1, out=out).tolist() == [
        1 + 2.0**-10
    ]


@pytest.mark.needs("jax")
class TestBesideJax:
    @pytest.fixture
    def jax(self):
        return importlib.import_module("jax")

    @pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool", ">f4"])
    def test_it_is_a_constant_in_any_place(self, jax, dtype):
        constant = np.array([1, 0, 2]).astype(dtype)
        same, x = constant.astype(constant.dtype.name), jax.numpy.arange(3.0)
        for ours, stock in (
            (lambda x: multiply(x, constant), lambda x: x * same),
            (lambda x: add(constant, x), lambda x: same + x),
            (lambda x: affine(constant, 2.0, x), lambda x: same * 2.0 + x),
            (
                lambda x: backward(x, 3, weight=np.float64([1, 0, 2])),
                lambda x: x * np.float64([1, 0, 2]),
            ),
            (lambda x: backward(np.ones(3), 3, weight=x), lambda x: np.ones(3) * x),
        ):
            assert isinstance(ours(x), jax.Array)
            for transform in jax.jit, jax.jacrev:
                assert_equal(np.asarray(transform(ours)(x)), np.asarray(transform(stock)(x)))

    def test_a_plan_takes_it_too(self, jax):
        host, device = np.ones(4, "float32"), jax.numpy.ones(4)
        expected = plan(device, 2, weight=device)
        assert plan(device, 2, weight=host) == plan(host, 2, weight=device) == expected

    def test_out_and_masks_are_still_refused(self, jax):
        with pytest.raises(TypeError, match="out is a NumPy array"):
            backward(jax.numpy.ones(4), 2, out=np.zeros(2, "float32"))
        with pytest.raises(TypeError, match="src is a masked array"):
            add(jax.numpy.ones(2), np.ma.masked_array([1.0, 2.0], [True, False]))
