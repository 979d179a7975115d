"""What stands for an array: Python numbers, a CPU's scalar tensors, and `__jax_array__`."""

import importlib
import itertools

import numpy as np
import pytest
from tests.support.host import assert_equal, small_integers
from tests.support.targets import FRAMEWORKS, KERNEL, TORCH_CPU, on

import tessreduce
from tessreduce import ArraySpec, add, affine, backward, multiply, plan

NUMBERS = True, 3, 0.5, 2j
DTYPES = "bool", "uint8", "int32", "float16", "float32", "float64", "complex64"
LAYERS = {
    "add": (add, lambda x, n: x + n),
    "multiply": (multiply, lambda x, n: x * n),
    "affine": (lambda x, n: affine(x, n, n), lambda x, n: x * n + n),
    "scale": (lambda x, n: affine(x, n, x), lambda x, n: x * n + x),
    "shift": (lambda x, n: affine(x, x, n), lambda x, n: x * x + n),
}
CALLS = [*(ours for ours, _ in LAYERS.values()), lambda x, n: backward(x, 3, weight=n)]


def positive(dtype):
    return abs(small_integers((4, 6))).astype(dtype)


@on(FRAMEWORKS)
class TestNumbers:
    @pytest.mark.parametrize("name", ["add", "multiply", "affine"])
    @pytest.mark.parametrize("dtype", DTYPES)
    def test_promote_as_in_the_framework(self, target, name, dtype):
        """What a GPU gives is compared with the same framework's rules on a CPU."""
        ours, stock = LAYERS[name]
        host = TORCH_CPU if target.framework == "torch" else FRAMEWORKS[0]
        for number in NUMBERS[: 3 if dtype == "float16" else 4]:
            expected = host.get(stock(host.put(positive(dtype)), number))
            assert_equal(target.get(ours(target.put(positive(dtype)), number)), expected)

    def test_of_numpys_promote_as_in_the_framework_too(self, target):
        host, x = TORCH_CPU if target.framework == "torch" else FRAMEWORKS[0], positive("float32")
        for number in 1 / np.sqrt(64), np.float32(0.5), np.int64(3):
            assert_equal(
                target.get(multiply(target.put(x), number)), host.get(host.put(x) * number)
            )

    @pytest.mark.parametrize("name", ["scale", "shift"])
    def test_beside_an_array(self, target, name):
        (ours, stock), x = LAYERS[name], small_integers((4, 6))
        assert_equal(target.get(ours(target.put(x), 0.5)), stock(x, 0.5))

    def test_are_not_rounded_to_half(self, target):
        x, expected = target.put(np.full(1, 2**-8, "float16")), np.full(1, 512, "float16")
        for result in multiply(x, 2.0**17), affine(x, 2**17, 0), backward(x, 1, weight=2.0**17):
            assert_equal(target.get(result), expected)

    def test_have_the_precision_of_a_wider_result(self, target):
        x = target.put(np.ones(1, "float32"))
        assert target.get(multiply(x, 0.1, dtype="float64")).tolist() == [0.1]
        assert target.get(multiply(x, 1e300)).tolist() == [np.inf]

    @pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "float64", "complex64"])
    def test_as_a_weight(self, target, dtype):
        grad, weight = small_integers((4, 6), dtype), 2 if dtype == "int32" else 0.5
        expected = (grad * weight).reshape(8, 3).sum(0)
        assert_equal(target.get(backward(target.put(grad), 3, weight=weight)), expected)
        out = target.put(np.ones_like(expected))
        backward(target.put(grad), 3, weight=weight, out=out, accumulate=True)
        assert_equal(target.get(out), expected + 1)
        assert plan(target.put(grad), 3, weight=weight).backend == target.backend

    @pytest.mark.parametrize(
        ("call", "error", "words"),
        [
            (lambda x: add(x, 300), ValueError, "src is 300, which int8 can't hold"),
            (lambda x: affine(x, 1, -(10**400)), ValueError, "shift is about -1e400"),
            (lambda x: backward(x, 3, weight=0.5), TypeError, "weight is a Python float .* int8"),
            (lambda x: add(x, 0.5, dtype="int32"), TypeError, "dtype is int32"),
            (lambda x: backward(x, 3, out=0), TypeError, "out is a"),
        ],
    )
    def test_refusals(self, target, call, error, words):
        with pytest.raises(error, match=words):
            call(target.put(np.ones(6, "int8")))


@on([TORCH_CPU, *KERNEL])
def test_a_number_is_no_x_for_another_kind_of_array(target):
    with pytest.raises(TypeError, match=r"x is a Python number but src .*; pass the array as x"):
        multiply(2.0, target.put(np.ones(3)))


def test_a_number_as_the_weight_of_a_spec():
    grad = ArraySpec((4, 6), "bfloat16", device="cuda:1")
    assert plan(grad, 3, weight=0.5) == plan(grad, 3, weight=ArraySpec((), device="cuda:1"))


def captured(target, call, x):
    """What a graph of `call` gives once `x` has been doubled, and other work has used memory."""
    with target.new_stream():
        array = target.put(x)
        call(array)
        result, replay = target.capture(lambda: call(array))
        target.copy(array, target.put(2 * x))
        bystanders = [target.put(np.full(1, 7, "float32")) for _ in range(8)]
        replay()
        target.synchronize()
    assert [target.get(each).item() for each in bystanders] == [7] * 8
    return target.get(result)


@on(KERNEL)
@pytest.mark.parametrize("call", CALLS)
def test_a_graph_captures_a_number(target, call):
    x = small_integers((4, 6))
    assert_equal(captured(target, lambda array: call(array, 0.5), x), call(2 * x, 0.5))


@on(KERNEL)
def test_a_number_does_not_wait_for_the_gpu(target):
    x = target.put(small_integers((4, 6)))
    scalars = [0.5, *([target.xp.tensor(0.5)] if target.framework == "torch" else [])]
    with target.new_stream():
        for stalls in False, True:
            if stalls:
                target.stall()
            for scalar in scalars:
                multiply(x, scalar)
        assert target.stream_is_busy()
    target.synchronize()


@pytest.mark.needs("torch")
class TestTorch:
    @pytest.fixture
    def torch(self):
        return importlib.import_module("torch")

    @on([TORCH_CPU, KERNEL[1]])
    @pytest.mark.parametrize("call", CALLS)
    def test_a_cpu_scalar_goes_with_any_device_and_gets_its_gradient(self, torch, target, call):
        def results(where):
            x = where.put(small_integers((4, 6))).requires_grad_()
            scalar = torch.tensor(2.0, requires_grad=True)
            y = call(x, scalar)
            return y, *torch.autograd.grad(y.square().sum(), (x, scalar))

        actual = results(target)
        assert [each.device.type for each in actual] == [target.device, target.device, "cpu"]
        expected = call(small_integers((4, 6)), 2.0)
        assert_equal(target.get(actual[0].detach()), expected)
        torch.testing.assert_close(actual, results(TORCH_CPU), check_device=False)

    @on(KERNEL[1:])
    @pytest.mark.parametrize("call", CALLS)
    def test_a_graph_captures_a_cpu_scalar(self, torch, target, call):
        x, scalar = small_integers((4, 6)), torch.tensor(0.5)
        assert_equal(captured(target, lambda array: call(array, scalar), x), call(2 * x, 0.5))

    @pytest.mark.parametrize("call", [*CALLS, lambda x, n: multiply(n, x)])
    def test_a_cpu_scalar_goes_with_a_meta_tensor(self, torch, call):
        x = torch.ones(4, 6, dtype=torch.float16)
        result, expected = (call(each, torch.tensor(2.0)) for each in (x.to("meta"), x))
        assert result.is_meta
        assert (result.shape, result.dtype) == (expected.shape, torch.float16)

    def test_only_a_scalar_does(self, torch):
        with pytest.raises(ValueError, match="src is on cpu but x is on meta"):
            add(torch.ones(6, device="meta"), torch.ones(1))

    @on([TORCH_CPU, KERNEL[1]])
    @pytest.mark.parametrize("how", ["eager", "vmap", "aot_eager", "inductor"])
    def test_numbers_and_cpu_scalars_in_every_mode(self, torch, target, how):
        def ours(x, number):
            return backward(affine(multiply(x, scalar), x.shape[0], number), 3, weight=number)

        def stock(x, number):
            return ((x * scalar * x.shape[0] + number) * number).reshape(-1, 3).sum(0)

        if how == "vmap":
            ours, stock = (torch.vmap(each, (0, None)) for each in (ours, stock))
        elif how != "eager":
            torch.compiler.reset()
            ours = torch.compile(ours, backend=how, dynamic=True, fullgraph=True)
        scalar = torch.tensor(2.0)
        for rows, number in (4, 0.5), (5, 0.25):
            x = target.put(small_integers((rows, 6))).requires_grad_()
            results = [each(x, number) for each in (ours, stock)]
            torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])


@pytest.mark.needs("jax")
class TestJax:
    @pytest.fixture
    def jax(self):
        return importlib.import_module("jax")

    @pytest.mark.parametrize("x64", [False, True])
    @pytest.mark.parametrize("name", LAYERS)
    def test_numbers_promote_as_in_jax(self, jax, name, x64):
        with jax.enable_x64(x64):
            arrays = [jax.numpy.ones(2, each) for each in ("bool", "uint8", "bfloat16", "float32")]
            for x, number in itertools.product([*arrays, jax.numpy.full(2, 2.0)], NUMBERS):
                ours, stock = (function(x, number) for function in LAYERS[name])
                assert (jax.typeof(ours), ours.tolist()) == (jax.typeof(stock), stock.tolist())

    @pytest.mark.parametrize("x64", [False, True])
    @pytest.mark.parametrize("call", [multiply, lambda x, n: backward(x, 1, weight=n)])
    def test_a_number_is_not_rounded_to_half_even_through_jit(self, jax, call, x64):
        with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
            x = jax.numpy.full(1, 2**-8, "float16")
            for function, number in itertools.product((call, jax.jit(call)), (2.0**17, 2**17)):
                assert_equal(np.asarray(function(x, number)), np.full(1, 512, "float16"))

    def test_a_number_has_a_gradient(self, jax):
        assert jax.grad(lambda n: multiply(jax.numpy.ones(3, "bfloat16"), n).sum())(2.0) == 3

    @pytest.mark.parametrize(
        "call",
        [
            *CALLS,
            lambda x, _: tessreduce.forward(x, (5, 7)),
            lambda x, _: tessreduce.pad(x, 1),
            lambda x, _: tessreduce.repeat(x, 2),
            lambda x, _: tessreduce.tile(x, 2),
            lambda x, weight: np.array(str(plan(x, 3, weight=weight))),
        ],
    )
    def test_objects_with_a_jax_array(self, jax, call):
        class Variable:
            def __init__(self, value):
                self.value = value

            def __jax_array__(self):
                return self.value

        x, other = (jax.numpy.asarray(small_integers(shape)) for shape in ((4, 6), 6))
        for arrays in itertools.product((x, Variable(x)), (other, Variable(other))):
            assert call(*arrays).tolist() == call(x, other).tolist()

    @pytest.mark.needs("flax")
    def test_a_flax_parameter_learns(self, jax):
        nnx = importlib.import_module("flax.nnx")

        class Bias(nnx.Module):
            def __init__(self):
                self.bias = nnx.Param(jax.numpy.zeros(3))

        def loss(module):
            return add(jax.numpy.ones((2, 7)), module.bias, tiled_axes=1).sum()

        gradients = nnx.jit(nnx.grad(loss))(Bias())
        assert gradients["bias"][...].tolist() == [6, 4, 4]


@pytest.mark.needs("jax")
def test_a_numpy_scalar_keeps_its_dtype_beside_a_jax_array():
    x = importlib.import_module("jax.numpy").ones(2, "float16")
    for number in 1 / np.sqrt(64), np.float16(0.5), np.int32(3):
        found, expected = multiply(x, number), x * number
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.needs("torch")
def test_a_cpus_scalar_goes_with_a_spec_of_any_device():
    weight = importlib.import_module("torch").tensor(0.5)
    assert plan(ArraySpec((4,)), 2, weight=weight).backend == "kernel"
