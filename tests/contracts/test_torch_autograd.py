"""Every operation has its oracle's derivatives, in each of autograd's modes."""

from contextlib import nullcontext
from functools import partial
from itertools import product

import pytest

pytest.importorskip("torch")

import torch
from tests.support.operations import CASES, cases, every_case, main_cases
from tests.support.tensors import ON_GPU, OurOperators, every_device, random, with_gradients
from torch.autograd import gradcheck, gradgradcheck
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.needs("torch")


@every_device
@every_case
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_values_and_gradients_follow_the_definition(device, case, dtype):
    inputs = case.inputs(device, dtype)
    assert_close(with_gradients(case.ours, inputs), with_gradients(case.defined, inputs))


@every_case
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_gradcheck_and_gradgradcheck(case, dtype):
    inputs = case.inputs("cpu", dtype)
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(
        case.ours, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert gradgradcheck(case.ours, inputs, check_fwd_over_rev=True, **options)


@every_device
@main_cases
def test_fourth_derivatives(device, case):
    def derivatives(function):
        inputs = case.inputs(device)
        loss = function(*inputs).sin().sum()
        for _ in range(4):
            gradients = torch.autograd.grad(loss, inputs, create_graph=True)
            loss = sum((gradient / 8).sin().sum() for gradient in gradients)
        return gradients

    assert_close(derivatives(case.ours), derivatives(case.defined))


@every_device
@main_cases
def test_one_layer_takes_gradients_and_saved_tensors_in_any_layout(device, case):
    def spaced(tensor, step):
        return torch.stack([tensor] * step, -1)[..., step // 2]

    inputs = case.inputs(device)
    _, *expected = with_gradients(case.defined, inputs)
    for grad_step, saved_step in product([1, 2, 3, 4, 1], [1, 2, 3]):
        with saved_tensors_hooks(torch.detach, partial(spaced, step=saved_step)):
            result = case.ours(*inputs)
        cotangent = spaced(random(result.shape, device), grad_step)
        assert_close(torch.autograd.grad(result, inputs, cotangent), tuple(expected))


@every_device
@main_cases
def test_lazily_conjugated_and_negated_inputs(device, case):
    inputs = case.inputs(device, torch.complex128)
    for view in (torch.conj, lambda tensor: tensor.conj().imag):
        results = (
            with_gradients(lambda *tensors, f=f, view=view: f(*map(view, tensors)), inputs)
            for f in (case.ours, case.defined)
        )
        assert_close(*results)


@every_case
def test_results_and_gradients_may_be_changed_in_place(case):
    def run(function):
        inputs = case.inputs()
        loss = function(*inputs).mul_(3).square().sum()
        return [g.mul_(2) for g in torch.autograd.grad(loss, inputs, create_graph=True)]

    assert_close(run(case.ours), run(case.defined))


@every_device
@main_cases
def test_activation_checkpointing(device, case):
    def recomputed(*tensors):
        return checkpoint(case.ours, *tensors, use_reentrant=False)

    inputs = case.inputs(device)
    assert_close(with_gradients(recomputed, inputs), with_gradients(case.defined, inputs))


@every_device
@main_cases
def test_autocast_changes_no_bit(device, case):
    inputs = case.inputs(device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        results = with_gradients(case.ours, inputs)
    assert_close(results, with_gradients(case.ours, inputs), rtol=0, atol=0)


@every_device
@main_cases
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_that_record_nothing(device, case, mode):
    inputs = [torch.nn.Parameter(tensor) for tensor in case.inputs(device)]
    with mode():
        result = case.ours(*inputs)
    assert not result.requires_grad
    assert_close(result, case.defined(*inputs))


@main_cases
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=ON_GPU)])
def test_cuda_graph_of_forward_and_backward(device, case):
    def step(function, inputs):
        result = function(*inputs)
        return result.detach(), *torch.autograd.grad(result.square().sum(), inputs)

    inputs = case.inputs(device)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(case.ours, inputs)
    with torch.cuda.graph(graph, stream=stream):
        results = step(case.ours, inputs)
    for seed in (20, 21):
        for tensor in inputs:
            tensor.detach().copy_(random(tensor.shape, device, seed=seed))
        graph.replay()
        assert_close(results, step(case.defined, inputs))


@every_device
@cases(*[name for name in CASES if name != "repeat-flat"])
@pytest.mark.parametrize("how", ["eager", "create_graph", "operator"])
def test_a_sparse_incoming_gradient(device, case, how):
    """A flat `repeat` ends in PyTorch's own `reshape`, which takes none."""
    inputs = case.inputs(device)
    with OurOperators() if how == "operator" else nullcontext():
        result = case.ours(*inputs)
    grad = random(result.shape, device).relu()
    actual = torch.autograd.grad(result, inputs, grad.to_sparse(), create_graph=how != "eager")
    assert_close(actual, torch.autograd.grad(case.defined(*inputs), inputs, grad))
