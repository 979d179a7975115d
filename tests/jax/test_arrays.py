"""JAX arrays, on the default device: values, dtypes, transformations and sharding."""

import itertools
import re
from functools import partial

import numpy as np
import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
from tests.support import oracle
from tests.support.host import HALVES, NUMBERS, rounded, small_integers
from tests.support.jax_arrays import (
    assert_same,
    batched,
    gradient,
    second_gradient,
    tangent,
    values,
)
from tests.support.operations import JAX_CASES
from tests.support.problems import MODES, for_problems
from tests.support.processes import run_python
from tests.support.targets import NUMPY

import tessreduce
from tessreduce._ops.tessellate.xla import lowering


def for_jax_problems(check, **options):
    """XLA compiles each problem, so there are fewer than for other frameworks."""
    with jax.enable_x64(True):
        for_problems(NUMPY, lambda _, problem: check(problem), share=0.5, offset=True, **options)


@pytest.mark.parametrize("modes", [(), MODES], ids=["tiles", "modes"])
class TestRandomProblems:
    @pytest.mark.parametrize("weight", [False, True])
    @pytest.mark.parametrize("empty", [False, True])
    def test_backward(self, weight, empty, modes):
        def check(problem):
            grad = small_integers(problem.shape, problem.dtype)
            factors = small_integers(problem.weight_shape, problem.dtype, 1) if weight else None
            expected = oracle.backward(grad, problem.src_dims, weight=factors, **problem.tiling)
            grad, factors = jax.device_put((grad, factors))
            result = tessreduce.backward(grad, problem.src_dims, weight=factors, **problem.tiling)
            assert_same(result, rounded(expected, jax.eval_shape(jnp.sum, grad).dtype))

        for_jax_problems(check, dtypes=NUMBERS, weight=weight, empty=empty, modes=modes)

    @pytest.mark.parametrize("empty", [False, True])
    def test_forward(self, empty, modes):
        def check(problem):
            src = small_integers(problem.src_shape, problem.dtype)
            result = tessreduce.forward(jax.device_put(src), problem.dims, **problem.tiling)
            assert_same(result, oracle.forward(src, problem.dims, **problem.tiling))

        for_jax_problems(check, dtypes=(*NUMBERS, "bool"), empty=empty, modes=modes)

    @pytest.mark.parametrize("operation", ["add", "multiply"])
    def test_layers(self, operation, modes):
        def check(problem):
            x = small_integers(problem.shape if modes else problem.weight_shape, problem.dtype)
            src = small_integers(problem.src_shape, problem.dtype, 1)
            options = problem.layer_options(x.shape)
            expected = oracle.layer(operation, x, src, **options)
            layer = getattr(tessreduce, operation)
            result = layer(*jax.device_put((x, src)), **options)
            assert_same(result, rounded(expected, problem.dtype))

        with jax.numpy_rank_promotion("raise"):
            for_jax_problems(check, dtypes=(*NUMBERS, "bool"), weight=not modes, modes=modes[:1])


class TestValues:
    @pytest.mark.parametrize("mode", MODES)
    def test_pad_is_numpys(self, mode):
        x, widths = values((3, 1, 5), "bfloat16"), ((7, 0), (2, 1), (1, 11))
        assert_same(tessreduce.pad(x, widths, mode), np.pad(np.asarray(x), widths, mode))

    def test_empty_arrays_resize_as_in_numpy(self):
        x = np.ones((2, 0), "float32")
        for name, argument in ("pad", 1), ("repeat", 2), ("tile", (2, 2, 2)):
            result = getattr(tessreduce, name)(jnp.asarray(x), argument)
            assert_same(result, getattr(np, name)(x, argument))

    @pytest.mark.parametrize(
        ("shape", "src_dims"), [((), ()), ((3, 1) * 7 + (1,) * 18, (2, 1) * 7 + (1,) * 17 + (2,))]
    )
    def test_least_and_greatest_rank(self, shape, src_dims):
        grad, src = small_integers(shape), small_integers(src_dims)
        result = tessreduce.backward(jnp.asarray(grad), src_dims, offset=1)
        assert_same(result, rounded(oracle.backward(grad, src_dims, offset=1), "float32"))
        result = tessreduce.forward(jnp.asarray(src), shape, offset=1)
        assert_same(result, oracle.forward(src, shape, offset=1))

    def test_out_is_refused(self):
        with pytest.raises(TypeError, match="can't be written"):
            tessreduce.backward(values((4,)), (2,), out=values((2,)))


class TestPrecision:
    @pytest.mark.parametrize(
        ("shape", "src_dims"),
        [((2**25,), (1,)), ((2**25, 2), (2,)), ((2**12, 2, 2**13), (2, 1)), ((2**26 + 1,), (2,))],
    )
    def test_long_sums(self, shape, src_dims):
        ones = tessreduce.backward(jnp.ones(shape, "float32"), src_dims)
        assert_same(ones, np.full(src_dims, 2**25, "float32"))
        grad = np.random.default_rng(0).random(shape, "float32")
        result = tessreduce.backward(jnp.asarray(grad), src_dims)
        np.testing.assert_allclose(result, oracle.backward(grad, src_dims), rtol=1e-6)

    @pytest.mark.parametrize("mode", MODES)
    def test_long_sums_in_every_mode(self, mode):
        grad = np.random.default_rng(0).random((1500, 1400), "float32")
        formula = {"mode": mode, "offset": -500, "stretch": (1, 301)}
        tessellate = partial(tessreduce.forward, dims=grad.shape, **formula)
        pull_back = jax.vjp(tessellate, jnp.zeros((3, 4), "float32"))[1]
        for result in tessreduce.backward(jnp.asarray(grad), (3, 4), **formula), *pull_back(grad):
            np.testing.assert_allclose(result, oracle.backward(grad, (3, 4), **formula), rtol=1e-6)

    @pytest.mark.parametrize("dtype", ["float32", "complex64"])
    def test_sums_over_many_short_axes(self, dtype):
        shape, src_dims = (16, 2) * 4 + (8,), (1, 2) * 4 + (1,)
        grad = np.random.default_rng(0).random(shape, "float32").astype(dtype)
        tessellate = partial(tessreduce.forward, dims=shape)
        pull_back = jax.vjp(tessellate, jnp.zeros(src_dims, dtype))[1]
        for result in tessreduce.backward(jnp.asarray(grad), src_dims), *pull_back(grad):
            np.testing.assert_allclose(result, oracle.backward(grad, src_dims), rtol=1e-6)

    @pytest.mark.parametrize("dtype", HALVES)
    def test_halves_are_summed_in_float32(self, dtype):
        """In a half type, adding these in any order overflows or loses the ones."""
        terms = jnp.asarray(np.repeat([32768, 1, -32768], [300, 40, 300]).astype(dtype))
        one, ones, total = jnp.ones(1, dtype), jnp.ones_like(terms), np.full(1, 40, dtype)

        def pull_back(function, cotangent):
            return jax.vjp(function, one)[1](cotangent)[0]

        assert_same(tessreduce.backward(terms, (1,)), total)
        assert_same(pull_back(lambda src: tessreduce.forward(src, terms.shape), terms), total)
        for layer in tessreduce.add, tessreduce.multiply:
            assert_same(pull_back(partial(layer, ones), terms), total)
            assert_same(pull_back(partial(layer, src=ones), terms), total)
        weighted = partial(tessreduce.backward, terms, terms.shape)
        assert_same(pull_back(lambda weight: weighted(weight=weight), ones), total)

    @pytest.mark.parametrize(("dtype", "bits"), [("float16", 11), ("bfloat16", 8)])
    def test_float64_is_rounded_to_half_once(self, dtype, bits):
        fold = partial(tessreduce.backward, src_dims=(), dtype=dtype)
        with jax.enable_x64(True):
            just_past_a_tie = jnp.array([1 + 2.0**-bits, 2.0**-40])
            assert_same(fold(just_past_a_tie), np.array(1 + 2.0 ** (1 - bits), dtype))
            assert_same(jax.grad(fold)(just_past_a_tie), np.ones(2))


@pytest.mark.parametrize("x64", [False, True], ids=["x32", "x64"])
class TestDtypes:
    def test_layers_promote_as_jnp_does(self, x64):
        with jax.enable_x64(x64):
            names = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]
            operands = [jnp.ones((), name) for name in names] + [*map(jnp.asarray, (1, 1.0, 1j))]
            for x in operands:
                for src in operands:
                    actual, expected = (
                        jax.eval_shape(multiply, x, src)
                        for multiply in (tessreduce.multiply, jnp.multiply)
                    )
                    assert (actual.dtype, actual.weak_type) == (expected.dtype, expected.weak_type)

    def test_affine_promotes_as_its_expression_does(self, x64):
        with jax.enable_x64(x64):
            names = ["uint8", "float16", "bfloat16", "float32"]
            kinds = [jnp.ones((), name) for name in names] + [*map(jnp.asarray, (1, 1.0))]
            for operands in itertools.product(kinds, repeat=3):
                actual, expected = (
                    jax.eval_shape(affine, *operands)
                    for affine in (tessreduce.affine, lambda x, scale, shift: x * scale + shift)
                )
                assert (actual.dtype, actual.weak_type) == (expected.dtype, expected.weak_type)

    def test_a_layer_is_rounded_once_to_its_dtype(self, x64):
        unit = 2.0**-7
        with jax.enable_x64(x64):
            x, shift = jnp.full(4, 1 + unit, "bfloat16"), jnp.full(1, -1 - 2 * unit, "float32")
            assert tessreduce.affine(x, x, shift, dtype="bfloat16").tolist() == [unit**2] * 4
            assert tessreduce.multiply(x, x, dtype="float32").tolist() == [(1 + unit) ** 2] * 4

    @pytest.mark.parametrize("value", [np.int8(100), np.uint16(60000), np.float16(3), 2, 2.5])
    def test_sums_and_tiles_have_jnp_types(self, x64, value):
        with jax.enable_x64(x64):
            array = jnp.broadcast_to(jnp.asarray(value), (3,))
            for actual, expected in [
                (tessreduce.backward(array, ()), jnp.sum(array)),
                (tessreduce.forward(array, (6,)), jnp.tile(array, 2)),
            ]:
                assert_same(actual, expected)
                assert actual.weak_type == expected.weak_type


@pytest.mark.parametrize("transform", [jax.jit, gradient, second_gradient, tangent, batched])
def test_transformations_of_a_sum_that_depends_on_the_platform(transform):
    def tessellated(x):
        return tessreduce.multiply(x, tessreduce.backward(x, (2, 1)))

    def broadcast(x):
        return x * x.sum((0, 2))[:, None]

    x = values((20, 2, 20), "float32") / 32
    actual, expected = (jax.jit(transform(each))(x) for each in (tessellated, broadcast))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), actual, expected)


def for_a_gpu(function, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("shape", "src_dims", "first_sum"),
    [
        ((64, 512, 7, 7), (512, 1, 1), "512x7x7"),
        ((8, 224, 224, 3), (3,), "224x224x3"),
        ((64, 512, 8, 8), (512, 1, 1), None),
        ((4, 512, 7, 7), (512, 1, 1), None),
    ],
)
def test_a_gpu_sums_columns_before_short_odd_runs(shape, src_dims, first_sum, monkeypatch):
    grad = values(shape, "float32")
    program = for_a_gpu(partial(tessreduce.backward, src_dims=src_dims), shape)
    barriers = re.findall(r"optimization_barrier .*<(?:1x)*(.*)xf32>", program)
    assert barriers == ([first_sum] if first_sum else [])

    monkeypatch.setattr(lowering, "split_for_cpu", lowering.split_for_gpu)
    monkeypatch.setattr(lowering, "tessreduce", lowering.tessreduce.__wrapped__)
    expected = oracle.backward(np.asarray(grad), src_dims)
    np.testing.assert_array_equal(tessreduce.backward(grad, src_dims), expected)


@pytest.mark.parametrize(("batch", "barriers"), [(64, 1), (8, 0)])
def test_a_deep_sum_is_not_fused_with_the_ragged_tiles_after_it(batch, barriers):
    big, small = (batch, 128, 100, 100), (1, 128, 24, 24)
    forward = partial(tessreduce.forward, dims=big)
    transposed = jax.linear_transpose(forward, jax.ShapeDtypeStruct(small, "float32"))
    for function in partial(tessreduce.backward, src_dims=small), transposed:
        assert for_a_gpu(function, big).count("optimization_barrier") == barriers


@pytest.mark.parametrize("offset", [0, 5])
def test_partial_blocks_are_cropped_and_not_concatenated(offset):
    scaled = partial(tessreduce.multiply, stretch=(1, 16), offset=(0, offset))
    assert "concatenate" not in for_a_gpu(scaled, (32, 121), (32, 8))


def test_sharding():
    """The number of devices is fixed when JAX starts, so this takes a process of its own."""
    run_python(__file__, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def check_sharding(axis_type):
    mesh = jax.make_mesh((2,), ("devices",), axis_types=(axis_type,))

    def shard(array, *spec):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*spec)))

    for case in JAX_CASES.values():
        function, reference = case.ours, case.defined
        arguments = [*map(jnp.asarray, case.arrays())]
        sharded = [shard(a, "devices") if len(a) % 2 == 0 else shard(a) for a in arguments]
        assert_same(function(*sharded), reference(*arguments))
        with jax.set_mesh(mesh):
            actual = jax.jit(gradient(function))(*sharded)
        jax.tree.map(assert_same, actual, jax.jit(gradient(reference))(*arguments))

    batch = shard(values((4, 20, 20, 7)), "devices")
    src = shard(values((4, 1, 1, 3)), "devices")
    for function in (
        partial(tessreduce.backward, src_dims=(1, 1, 3), batch_dims=1),
        partial(tessreduce.forward, dims=(20, 40, 9), batch_dims=1),
        partial(tessreduce.multiply, src=src, tiled_axes=3),
        partial(tessreduce.affine, scale=src, shift=src, tiled_axes=3),
    ):
        assert function(batch).sharding.is_equivalent_to(batch.sharding, 4)
        assert "all-gather" not in jax.jit(function).lower(batch).compile().as_text()

    def fold_shard(rows):
        return jax.lax.psum(tessreduce.backward(rows, (1, 3)), "devices")

    total = jax.shard_map(fold_shard, mesh=mesh, in_specs=jax.P("devices"), out_specs=jax.P())
    assert_same(total(batch), rounded(oracle.backward(np.asarray(batch), (1, 3)), "float32"))


if __name__ == "__main__":
    check_sharding(jax.sharding.AxisType.Auto)
    check_sharding(jax.sharding.AxisType.Explicit)


def test_a_dtype_that_jax_would_narrow_is_refused():
    with pytest.raises(TypeError, match="jax_enable_x64"):
        tessreduce.backward(jnp.full(4, 2**30), 1, dtype="int64")
