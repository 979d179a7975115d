"""Operands of one byte are read as they are, and copies take every numeric dtype."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_backward
from tests.support.host import assert_equal, rounded, small_integers
from tests.support.problems import EACH_ACCESS_PATTERN, MODES, for_problems
from tests.support.targets import ALL_BUT_CUTENSOR, FRAMEWORKS, KERNEL, NUMPY, TORCH_CPU, on

import tessreduce
from tessreduce import add, affine, backward, forward, multiply, pad, repeat, tile

FLOAT8 = E4M3, E5M2, E8M0 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
BYTES = ("int8", "uint8", "bool", *FLOAT8)
TORCH = TORCH_CPU, KERNEL[1]


def codes(shape, dtype, seed=0):
    """Small values that the dtype holds exactly."""
    values = small_integers(shape, "int8", seed)
    return (2.0**values if dtype == E8M0 else abs(values) if dtype == "uint8" else values).astype(
        dtype
    )


def every_code(dtype):
    return np.arange(2 if dtype == "bool" else 256, dtype=np.uint8).view(dtype)


@on(FRAMEWORKS)
class TestLayers:
    @pytest.mark.parametrize("dtype", BYTES)
    def test_every_code_is_read_exactly(self, target, dtype):
        values = every_code(dtype)
        given, ones = target.put(values), target.put(np.ones(values.shape, "float32"))
        for result in (
            multiply(given, ones),
            multiply(ones, given),
            affine(target.put(np.zeros(values.shape, "float32")), ones, given),
            backward(ones, values.shape, weight=given),
        ):
            assert_equal(target.get(result), values.astype("float32"))

    @pytest.mark.parametrize("dtype", BYTES)
    @pytest.mark.parametrize("shape", [(256, 384), (259, 301)], ids=["whole", "partial"])
    def test_dequantising(self, target, dtype, shape):
        x, blocks = codes(shape, dtype), (-(-shape[0] // 128), 3)
        scale, shift = codes(blocks, E8M0, 1), small_integers(blocks, "float32", 2)
        scaled = oracle.widen(x) * oracle.widen(oracle.forward(scale, shape, stretch=128))
        shifted = scaled + oracle.forward(shift, shape, stretch=128)
        x, scale, shift = map(target.put, (x, scale, shift))
        for result, expected in (
            (multiply(x, scale, stretch=128, dtype="bfloat16"), scaled),
            (affine(x, scale, shift, stretch=128, dtype="bfloat16"), shifted),
        ):
            assert_equal(target.get(result), rounded(expected, "bfloat16"))

    @pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", E4M3])
    @pytest.mark.parametrize("partner", ["float32", "complex64"])
    def test_a_lower_kind_keeps_its_sign(self, target, dtype, partner):
        x, src = small_integers((5, 8), dtype), small_integers((8,), partner, 1)
        result = add(target.put(x), target.put(src), dtype=partner)
        assert_equal(target.get(result), rounded(oracle.widen(x) + src, partner))

    @pytest.mark.parametrize("partner", ["float16", "bfloat16", "float32", "float64"])
    def test_float8_takes_the_dtype_of_a_wider_partner(self, target, partner):
        narrow, wide = target.put(codes((4,), E4M3)), target.put(np.ones(4, partner))
        for result in multiply(narrow, wide), add(wide, narrow), affine(narrow, wide, wide):
            assert result.dtype == target.dtype(partner)

    def test_float8_needs_dtype_or_a_wider_partner(self, target):
        narrow, integers = target.put(codes((4,), E5M2)), target.put(codes((4,), "int8"))
        for other in narrow, integers, 2.0:
            with pytest.raises(TypeError, match=f"x has dtype {E5M2}.*; pass dtype"):
                multiply(narrow, other)
            assert multiply(narrow, other, dtype="float16").dtype == target.dtype("float16")
        with pytest.raises(TypeError, match=f"grad has dtype {E5M2}.*; pass dtype"):
            backward(narrow, 2)
        for call in (
            lambda: multiply(narrow, 2.0, dtype=E5M2),
            lambda: multiply(narrow, narrow, dtype="int32"),
            lambda: backward(narrow, 2, dtype=E5M2),
        ):
            with pytest.raises(TypeError, match="use a float type of 16 bits or more"):
                call()

    def test_no_widened_copy_is_made(self, target):
        x, scale = target.put(codes((4096, 2048), "int8")), target.put(np.ones((32, 16), "float32"))
        taken = target.memory_taken_by(lambda: multiply(x, scale, stretch=128, dtype="bfloat16"))
        assert taken < 1.25 * 4096 * 2048 * 2


@on(ALL_BUT_CUTENSOR)
class TestSums:
    @pytest.mark.parametrize(
        ("grad", "weight"),
        [
            *[("float32", "int8"), ("bfloat16", "bool"), ("bfloat16", E4M3), ("float64", E5M2)],
            *[("complex64", "int8"), ("int32", "bool"), (E4M3, None), (E5M2, "bfloat16")],
        ],
    )
    def test_each_access_pattern(self, target, grad, weight):
        result = "float32" if grad in FLOAT8 else None
        for each in EACH_ACCESS_PATTERN:
            weighted = {"weight_shape": weight and each.shape, "weight_dtype": weight}
            check_backward(target, replace(each, dtype=grad, result_dtype=result, **weighted))

    @pytest.mark.parametrize("modes", [(), MODES], ids=["tiles", "modes"])
    def test_random_weights(self, target, modes):
        def check(target, problem):
            check_backward(target, replace(problem, weight_dtype=E4M3))

        for_problems(target, check, share=0.5, weight=True, strided=True, modes=modes)

    def test_random_float8_terms(self, target):
        def check(target, problem):
            check_backward(target, replace(problem, result_dtype="float32"))

        for_problems(target, check, share=0.5, dtypes=(E4M3,), strided=True)


def test_e8m0_has_no_zero_and_so_is_not_summed():
    with pytest.raises(TypeError, match="can't be summed"):
        backward(codes((4,), E8M0), 2, dtype="float32")


def copies(x):
    """With the oracle's for the same bits."""
    return [
        (pad(x, 2), lambda a: np.pad(a, 2)),
        (pad(x, 2, "reflect"), lambda a: np.pad(a, 2, "reflect")),
        (repeat(x, 3, 1), lambda a: np.repeat(a, 3, 1)),
        (tile(x, (2, 3)), lambda a: np.tile(a, (2, 3))),
        (forward(x, (4, 7)), lambda a: a[:4, :7]),
    ]


def random_bits(itemsize):
    return (
        np.random.default_rng(0).integers(0, 256, (8, 32 * itemsize), np.uint8).view(f"u{itemsize}")
    )


@on([NUMPY, *TORCH])
@pytest.mark.parametrize("dtype", [*FLOAT8, "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_a_copy_of_float8_keeps_every_bit(target, dtype):
    bits = random_bits(1)
    for result, defined in copies(target.put(bits.view(dtype))):
        assert result.dtype == target.dtype(dtype)
        assert_equal(target.get(result).view(np.uint8), defined(bits))


@on(TORCH)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["complex32", "float4_e2m1fn_x2"])
def test_other_dtypes_of_pytorch_are_only_copied(target, name):
    dtype, unsigned = getattr(target.xp, name), "uint32" if name == "complex32" else "uint8"
    x = target.put(bits := random_bits(dtype.itemsize)).view(dtype)
    for result, defined in copies(x):
        assert result.dtype == dtype
        assert_equal(target.get(result.view(target.dtype(unsigned))), defined(bits))
    for call in lambda: add(x, x), lambda: multiply(x, 2), lambda: backward(x, 1, weight=2):
        with pytest.raises(TypeError, match=f"{name}, which can only be copied; cast"):
            call()


@pytest.mark.parametrize("dtype", ["longdouble", "clongdouble", "int4", "float4_e2m1fn"])
def test_other_dtypes_of_numpy_are_copied(dtype):
    x = small_integers((8, 32)).astype(dtype)
    for result, defined in copies(x):
        assert result.dtype == x.dtype and np.array_equal(result, defined(x))


@on(TORCH)
class TestGradients:
    @pytest.mark.parametrize("dtype", ["int8", "bool", "int16", E4M3])
    @pytest.mark.parametrize("mode", ["eager", "aot_eager", "inductor"])
    def test_codes_are_saved_as_they_are(self, target, dtype, mode):
        torch, values = target.xp, codes((96, 80), dtype)
        x, saved = target.put(values), []
        scale, shift = (target.put(np.ones((3, 3), "float32")).requires_grad_() for _ in range(2))

        def layer(x, scale, shift):
            return affine(x, scale, shift, stretch=32, dtype=torch.bfloat16)

        torch.compiler.reset()
        layer = layer if mode == "eager" else torch.compile(layer, backend=mode, fullgraph=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            layer(x, scale, shift).sum().backward()
        assert [each.data_ptr() for each in saved if each.numel() > 9] == [x.data_ptr()]
        for learner, terms in (scale, values), (shift, np.ones(values.shape)):
            expected = oracle.backward(terms, (3, 3), stretch=32)
            assert_equal(target.get(learner.grad), rounded(expected, "float32"))

    def test_a_float8_operand_may_learn(self, target):
        x = target.put(codes((4, 6), E4M3)).requires_grad_()
        src = target.put(np.full(6, 2, "float32")).requires_grad_()
        y = multiply(tile(x, (2, 1)), src)
        for_x, for_src = target.xp.autograd.grad(y, (x, src), target.xp.ones_like(y))
        assert_equal(target.get(for_x), np.full((4, 6), 4, E4M3))
        assert_equal(target.get(for_src), 2 * codes((4, 6), E4M3).astype("float32").sum(0))


@pytest.mark.needs("jax")
class TestJax:
    @pytest.fixture
    def jax(self):
        return importlib.import_module("jax")

    @pytest.mark.parametrize("dtype", [*FLOAT8, "float8_e4m3fnuz", "int4"])
    def test_copies(self, jax, dtype):
        x = codes((8, 32), dtype)
        for result, defined in copies(jax.numpy.asarray(x)):
            assert result.dtype == x.dtype
            assert_equal(np.asarray(result).view(np.uint8), defined(x.view(np.uint8)))

    @pytest.mark.parametrize("dtype", BYTES)
    def test_dequantising_and_its_gradient(self, jax, dtype):
        x, scale = codes((5, 7), dtype), small_integers((3, 4), "float32", 1)

        def layer(scale):
            return affine(jax.numpy.asarray(x), scale, 1.0, stretch=2, dtype="bfloat16")

        result, pull_back = jax.vjp(layer, jax.numpy.asarray(scale))
        assert_equal(np.asarray(result), affine(x, scale, 1.0, stretch=2, dtype="bfloat16"))
        expected = rounded(oracle.backward(x, (3, 4), stretch=2), "float32")
        assert_equal(np.asarray(pull_back(jax.numpy.ones_like(result))[0]), expected)
        with pytest.raises(TypeError, match="; pass dtype"):
            multiply(jax.numpy.asarray(codes((4,), E4M3)), 2.0)


@pytest.mark.needs("cupy")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(
    ("grad", "weight"),
    [("bfloat16", E4M3), ("float64", E8M0), (E5M2, "bool"), ("complex64", "int8")],
)
def test_kernels_that_read_bytes_compile(architecture, grad, weight):
    compiler = importlib.import_module("tessreduce._runtime.cuda.compiler")
    terms, factor = (tessreduce.ArraySpec((64, 4099), each) for each in (grad, weight))
    plan = tessreduce.plan(terms, 4099, weight=factor, dtype="float32" if grad in FLOAT8 else None)
    variant = plan._steps[0].variant
    assert compiler.compile_source(variant.source(), architecture, variant.package)[1:4] == b"ELF"
