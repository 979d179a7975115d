"""Every operation compiles with no graph break, exports, and can be traced."""

import pytest

pytest.importorskip("torch")

import torch
from tests.support.operations import every_case, main_cases
from tests.support.tensors import (
    Calling,
    compile_whole,
    every_device,
    fresh_compiler,
    in_forward_mode,
    random,
    with_gradients,
)
from torch.func import functionalize, grad, hessian, jacfwd, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

__all__ = ["fresh_compiler"]
pytestmark = pytest.mark.needs("torch")


@every_case
def test_values_and_gradients(case):
    inputs = case.inputs()
    compiled = compile_whole(case.ours, dynamic=True)
    assert_close(with_gradients(compiled, inputs), with_gradients(case.defined, inputs))


@every_device
@main_cases
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_dual_level(device, case, backend):
    inputs = case.inputs(device, requires_grad=False)
    expected = in_forward_mode(case.defined)(*inputs)
    assert_close(compile_whole(in_forward_mode(case.ours), backend)(*inputs), expected)


def transformed(function, inputs):
    def loss(*inputs):
        return function(*inputs).sin().sum()

    every, batch = tuple(range(len(inputs))), [torch.stack([each, each * 2]) for each in inputs]
    return (
        vmap(function)(*batch),
        vmap(grad(loss, every))(*batch),
        jacfwd(function, every)(*inputs),
        hessian(loss, every)(*inputs),
        grad(lambda *inputs: grad(loss)(*inputs).square().sum(), every)(*inputs),
    )


@every_device
@main_cases
class TestUnderTorchFunc:
    def test_an_exported_program(self, device, case):
        inputs = case.inputs(device, requires_grad=False)
        program = torch.export.export(Calling(case.ours), inputs).module()
        assert_close(transformed(program, inputs), transformed(case.defined, inputs))

    def test_functionalize(self, device, case):
        def mutating(function):
            return lambda *inputs: function(inputs[0].clone().mul_(2), *inputs[1:]).add_(1)

        inputs = case.inputs(device, requires_grad=False)
        ours, defined = mutating(case.ours), mutating(case.defined)
        assert_close(functionalize(ours)(*inputs), defined(*inputs))
        assert_close(transformed(functionalize(ours), inputs), transformed(defined, inputs))


@main_cases
def test_make_fx_on_real_tensors_records_the_call(case):
    graph = make_fx(lambda *tensors: case.ours(*tensors))(*case.inputs(requires_grad=False))
    others = [random(shape, seed=30) for shape in case.shapes]
    assert_close(graph(*others), case.defined(*others))


@every_case
def test_a_symbolic_trace_keeps_values_and_gradients(case):
    def call(tensors):
        return case.ours(*[tensors[index] for index in range(len(case.shapes))])

    traced, inputs = torch.fx.symbolic_trace(call), case.inputs()
    expected = with_gradients(case.defined, inputs)
    assert_close(with_gradients(lambda *tensors: traced(tensors), inputs), expected)
