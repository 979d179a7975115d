"""Resizes of JAX arrays."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from tests.support.host import normal
from tests.support.jax_arrays import assert_same, check_resize
from tests.support.processes import run_code
from tests.support.resize_cases import Resize, every_filter, name_of

from tessreduce import interpolate, interpolate_backward

IMAGES = (2, 3, 40, 24), (2, 3)
CASES = [
    Resize(*IMAGES, (97, 60), {"mode": "linear"}),
    Resize(*IMAGES, (13, 50), {"mode": "cubic", "antialias": True}),
    Resize(*IMAGES, (55, 9), {"mode": "nearest"}),
    Resize(*IMAGES, (7, 5), {"mode": "area"}, "float16"),
    Resize((2, 9, 11, 32), (1, 2), (36, 44), {"mode": "cubic", "align_corners": True}, "bfloat16"),
    Resize((2, 5, 6, 7), (1, 2, 3), (9, 4, 15), {"mode": "linear"}, "complex128"),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """A resize is lowered in one way for a CPU, and in another for a GPU."""
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        leave = pytest.fail if request.config.getoption("--require-gpu") else pytest.skip
        leave(f"JAX has no {request.param} device")
    with jax.default_device(device):
        yield device


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{name_of(case.options)}-{case.dtype}")
def test_values_and_gradients_at_any_matmul_precision(case, device):
    """The float32 cases are held to an error that TF32 would exceed a hundredfold."""
    with jax.default_matmul_precision("tensorfloat32"):
        check_resize(case)


def test_a_jitted_gradient_has_the_same_bits_every_time(device):
    """Each source has a thousand terms, which atomic additions would take in any order."""
    case = Resize((4, 8, 8, 8), (2, 3), (131, 125), {"mode": "linear"})
    x, grad = (np.ascontiguousarray(case.values(is_adjoint)) for is_adjoint in (False, True))
    gradient = jax.jit(jax.grad(lambda x, grad: (case.call(x) * grad).sum()))
    first, *others = [gradient(x, grad) for _ in range(5)]
    assert first.devices() == {device}
    case.assert_right(np.asarray(first), grad, is_adjoint=True)
    for other in others:
        assert_same(other, first)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pooling(dtype):
    check_resize(Resize((2, 3, 32, 24), (2, 3), (2, 3), {"mode": "area"}, dtype))


@every_filter
def test_a_gradient_has_no_scatter_and_on_a_gpu_no_matmul(filter):
    gradient = jax.jit(jax.grad(lambda x: (interpolate(x, (11, 4), **filter) ** 2).sum()))
    traced = gradient.trace(jnp.ones((2, 3, 5, 7)))
    on_cpu, on_gpu = (traced.lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "cuda"))
    assert "scatter" not in on_cpu + on_gpu
    assert "dot_general" not in on_gpu


def test_a_nan_stays_among_its_neighbours(device):
    x = jnp.ones((1, 1, 9)).at[0, 0, 4].set(jnp.nan)
    assert np.isnan(interpolate(x, 27, mode="linear")).nonzero()[2].tolist() == [11, 12, 13, 14, 15]


@pytest.mark.parametrize("function", [interpolate, interpolate_backward])
@pytest.mark.parametrize("size", [5, 40])
def test_a_half_type_with_a_nan_has_numpys_values(function, size, device):
    x = normal((2, 3, 16)).astype("float16")
    x[1, 1, 7] = np.nan
    actual, expected = (function(each, size, mode="linear") for each in (jnp.asarray(x), x))
    np.testing.assert_allclose(actual, expected, 2**-10, 1e-6, strict=True)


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
