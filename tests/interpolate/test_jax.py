"""Resizes of JAX arrays."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from tests.support.host import normal
from tests.support.jax_arrays import check_resize
from tests.support.processes import run_code
from tests.support.resize_cases import Resize, every_filter

from tessreduce import interpolate, interpolate_backward


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pooling(dtype):
    check_resize(Resize((2, 3, 32, 24), (2, 3), (2, 3), {"mode": "area"}, dtype))


@every_filter
def test_a_gradient_has_no_scatter(filter):
    gradient = jax.jit(jax.grad(lambda x: (interpolate(x, (11, 4), **filter) ** 2).sum()))
    assert "scatter" not in gradient.lower(jnp.ones((2, 3, 5, 7))).as_text()


def test_a_nan_stays_among_its_neighbours():
    x = jnp.ones((1, 1, 9)).at[0, 0, 4].set(jnp.nan)
    assert np.isnan(interpolate(x, 27, mode="linear")).nonzero()[2].tolist() == [11, 12, 13, 14, 15]


def test_with_jit_off():
    with jax.disable_jit():
        assert interpolate(jnp.arange(2.0), 4, mode="linear", axes=0).tolist() == [0, 0.25, 0.75, 1]


def test_a_complex_inf_keeps_its_other_part():
    result = interpolate(jnp.array([1, jnp.inf], "complex64"), 4, mode="linear", axes=0)
    assert result.tolist() == [1, np.inf, np.inf, np.inf]


def test_strict_promotion_and_weak_types():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for x in jnp.ones((1, 2, 5), "complex64"), jnp.full((1, 2, 5), 1.0):
            np.testing.assert_allclose(interpolate(x, 8, mode="cubic"), np.ones((1, 2, 8)), 1e-6)


def test_an_exported_batch_may_be_symbolic_but_no_resized_axis():
    def exported(shape, function, size, mode):
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
        return jax.export.export(jax.jit(lambda x: function(x, size, mode=mode)))(spec)

    x = normal((5, 2, 64))
    for function in interpolate, interpolate_backward:
        for size, mode in (9, "cubic"), (128, "nearest"), (1, "area"), (4096, "area"):
            actual = exported("b, 2, 64", function, size, mode).call(x)
            np.testing.assert_allclose(actual, function(x, size, mode=mode), atol=1e-5)
    with pytest.raises(TypeError, match="symbolic axis"):
        exported("5, 2, n", interpolate, 9, "cubic")


def test_axes_that_are_not_resized_stay_sharded():
    run_code("""
        import jax
        import numpy as np
        from jax.sharding import AxisType, PartitionSpec as P

        from tessreduce import interpolate, interpolate_backward

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        values = np.random.default_rng(0).random((4, 2, 6), np.float32)
        resize = lambda x: interpolate(x, 10, mode="cubic")
        expected = interpolate_backward(resize(values), 6, mode="cubic")
        gradient = jax.grad(lambda x: (resize(x) ** 2).sum() / 2)
        with jax.set_mesh(jax.make_mesh((2,), "d", axis_types=(AxisType.Explicit,))):
            for spec, kept in (P("d", None, None), "d"), (P(None, None, "d"), None):
                x = jax.device_put(values, spec)
                assert jax.typeof(resize(x)).sharding.spec == P(kept, None, None)
                np.testing.assert_allclose(jax.jit(gradient)(x), expected, atol=1e-5)
            mapped = jax.shard_map(gradient, out_specs=P("d"))(jax.device_put(values, P("d")))
            np.testing.assert_allclose(mapped, expected, atol=1e-5)
    """)
