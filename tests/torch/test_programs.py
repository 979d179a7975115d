"""Ordinary programs that work with PyTorch's own operations, and so must with ours."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from tests.support.operations import cases
from tests.support.patching import take_cpu_tensors
from tests.support.processes import run_code
from tests.support.tensors import (
    ON_GPU,
    compile_whole,
    every_device,
    fresh_compiler,
    in_forward_mode,
    random,
    with_gradients,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.func import functionalize, grad, hessian, jvp
from torch.testing import assert_close

import tessreduce
from tessreduce import add, affine, backward, forward, multiply, pad, repeat, tile

__all__ = ["fresh_compiler"]
pytestmark = pytest.mark.needs("torch")
every_compiler = pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])


@every_device
class TestForwardModeInACompiledFunction:
    @every_compiler
    def test_a_pad_beside_its_input(self, device, backend):
        def tangent(x):
            with forward_ad.dual_level():
                x = forward_ad.make_dual(x, torch.ones_like(x))
                return forward_ad.unpack_dual(pad(x, 1, "edge")[1:-1, 1:-1] + x).tangent

        assert compile_whole(tangent, backend)(random((2, 3), device)).tolist() == [[2] * 3] * 2

    @cases("backward-broadcast-weight", "multiply", "affine-crossed")
    def test_tangents_on_every_operand(self, device, case):
        def derivatives(function, *inputs):
            def loss(factors):
                return function(*[a * factor for a, factor in zip(inputs, factors)]).sin().sum()

            second = hessian(loss)(inputs[0].new_ones(len(inputs)))
            return jvp(function, inputs, tuple(each.cos() for each in inputs)), second

        inputs = case.inputs(device, requires_grad=False)
        ours = compile_whole(lambda *inputs: derivatives(case.ours, *inputs))
        assert_close(ours(*inputs), derivatives(case.defined, *inputs))


def test_a_patched_pad_keeps_its_tangent_in_a_graph_that_runs_eagerly(monkeypatch):
    take_cpu_tensors(monkeypatch)
    tangent = in_forward_mode(lambda x: torch.nn.functional.pad(x, (1, 1), "circular"))
    expected = tangent(x := random((32, 64, 64)))
    with tessreduce.patch_torch():
        assert_close(compile_whole(tangent, "eager")(x), expected)


class Tile(torch.autograd.Function):
    @staticmethod
    def forward(ctx, src):
        ctx.shape = src.shape
        return src.repeat(2, 3)

    @staticmethod
    def backward(ctx, grad):
        return backward(grad, ctx.shape)


HOOKS = {
    "backward": lambda g: backward(g, g.shape, offset=(1,), weight=g),
    "forward": lambda g: forward(g[:1], g.shape),
    "add": lambda g: add(g, g[0, :2], tiled_axes=1),
    "multiply": lambda g: multiply(g, 0.5),
    "affine": lambda g: affine(g, g[0], 1),
    "pad": lambda g: pad(g[1:], {0: (1, 0)}, "edge"),
    "repeat": lambda g: repeat(g[:, :2], 2, 1),
    "tile": lambda g: tile(g[:, :2], 2),
}


@every_device
class TestInACompiledBackwardPass:
    @every_compiler
    def test_of_an_autograd_function(self, device, backend):
        src = [random((2, 4), device).requires_grad_()]
        ours = compile_whole(lambda src: Tile.apply(src).T.sin(), backend)
        expected = with_gradients(lambda src: src.repeat(2, 3).T.sin(), src)
        assert_close(with_gradients(ours, src), expected)

    @pytest.mark.parametrize("name", HOOKS)
    def test_of_a_hook(self, device, name):
        def model(x):
            hidden = x.sin()
            hidden.register_hook(HOOKS[name])
            return hidden * 3

        x = [random((3, 4), device).requires_grad_()]
        assert_close(with_gradients(compile_whole(model), x), with_gradients(model, x))


WITH_A_NUMBER = {
    "add": lambda x, number: add(x, number),
    "affine": lambda x, number: affine(x, number, number * 2),
    "weight": lambda x, number: backward(x, 2, weight=number),
}


@every_device
@pytest.mark.parametrize("name", WITH_A_NUMBER)
class TestNumbersInACompiledFunction:
    @pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
    def test_a_changing_float_compiles_as_often_as_in_stock(self, device, name, backend):
        function, x = WITH_A_NUMBER[name], random((3, 4), device, torch.float32)
        counter = CompileCounterWithBackend(backend)
        ours, counts = compile_whole(function, counter), []
        for step in range(6):
            assert_close(ours(x, 0.1 * step + 0.05), function(x, 0.1 * step + 0.05))
            counts.append(counter.frame_count)
        assert counts[1] == counts[-1]

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
    def test_a_numpy_scalar(self, device, name, dtype):
        def model(x, given):
            return WITH_A_NUMBER[name](x, 1 / np.sqrt(x.shape[-1] + 1)), multiply(x, given)

        x = random((3, 4), device, dtype)
        for given in np.float64(0.3), np.float64(0.7), np.int64(3), np.array(0.1):
            assert_close(compile_whole(model)(x, given), model(x, given))


def test_a_compiled_numpy_scalar_promotes_integers_as_a_number_does():
    x = torch.arange(4)
    assert_close(compile_whole(lambda x: multiply(x, np.float64(0.5)))(x), x * 0.5)


def test_functionalize_takes_out():
    def total(x):
        out = torch.ones(2)
        backward(x, 2, out=out, accumulate=True)
        return out

    assert functionalize(total)(torch.ones(6)).tolist() == [4, 4]


def test_no_grad_holds_for_every_level_of_a_transform():
    def loss(x):
        with torch.no_grad():
            constant = multiply(x, x)
        return (constant * x).sum()

    assert grad(lambda x: grad(loss)(x).sum())(torch.ones(3)).tolist() == [0, 0, 0]


@every_device
def test_out_while_another_thread_is_in_forward_mode(device):
    entered, done = threading.Event(), threading.Event()

    def stay_in_forward_mode():
        with forward_ad.dual_level():
            entered.set()
            done.wait()

    x, out = torch.ones(6, device=device), torch.zeros(2, device=device)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stay_in_forward_mode)
        try:
            assert entered.wait(60)
            assert backward(x, 2, out=out).tolist() == [3, 3]
            assert forward(out, 6, out=x).tolist() == [3] * 6
        finally:
            done.set()


ENDS_AFTER_A_GRADIENT = """
    import torch
    import tessreduce

    x = torch.randn(8, 64, 64, device="cuda", requires_grad=True)
    src = torch.randn(8, 4, 1, device="cuda", requires_grad=True)
    y = tessreduce.multiply(x, src, tiled_axes=1)
    torch.autograd.grad(y, (x, src), y.detach())
"""


@pytest.mark.parametrize("runs", [pytest.param(8, marks=ON_GPU)])
def test_a_script_may_end_just_after_a_gradient(runs):
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(run_code, [ENDS_AFTER_A_GRADIENT] * runs)] == [""] * runs


@every_device
@pytest.mark.filterwarnings("error:Dynamo detected a call")
def test_compiled_autograd_does_not_compile_our_own_python(device):
    def loss(x, src):
        y = tessreduce.multiply(x, src, tiled_axes=1)
        return add(tessreduce.pad(y, 1, "edge"), src, tiled_axes=1).square().sum()

    counter = CompileCounterWithBackend("aot_eager")
    x, src = (random(shape, device).requires_grad_() for shape in ((4, 6), (3,)))
    expected, result = torch.autograd.grad(loss(x, src), (x, src)), loss(x, src)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=counter)):
        result.backward()
    assert_close((x.grad, src.grad), expected)
    assert counter.graphs and not any("tessreduce" in graph.code for graph in counter.graphs)
