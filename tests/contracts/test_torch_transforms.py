"""Every operation works under torch.func, and on meta and fake tensors."""

import itertools

import pytest

pytest.importorskip("torch")

import torch
from tests.support.operations import every_case, main_cases
from tests.support.tensors import every_device, random, reversed_in_memory, with_gradients
from torch import func
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

pytestmark = pytest.mark.needs("torch")


def scalar(function):
    return lambda *tensors: function(*tensors).sin().sum()


@every_device
@every_case
def test_vmap_over_any_operands_and_axes(device, case):
    for in_dims in itertools.product((None, 0, -1), repeat=len(case.shapes)):
        if set(in_dims) == {None}:
            continue
        inputs = [
            random({None: shape, 0: (3, *shape), -1: (*shape, 3)}[axis], device, seed=seed)
            for seed, (shape, axis) in enumerate(zip(case.shapes, in_dims))
        ]
        inputs = [tensor.requires_grad_() for tensor in inputs]
        ours, defined = (func.vmap(f, in_dims) for f in (case.ours, case.defined))
        assert_close(with_gradients(ours, inputs), with_gradients(defined, inputs))


@every_device
@main_cases
def test_per_sample_gradients_under_nested_vmap(device, case):
    inputs = [random((2, 3, *shape), device, seed=seed) for seed, shape in enumerate(case.shapes)]
    argnums = tuple(range(len(inputs)))
    results = (
        func.vmap(func.vmap(func.grad(scalar(f), argnums)))(*inputs)
        for f in (case.ours, case.defined)
    )
    assert_close(*results)


@main_cases
@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians_in_every_order_of_modes(case, outer, inner):
    inputs = case.inputs(requires_grad=False)
    argnums = tuple(range(len(inputs)))
    hessians = (
        outer(inner(scalar(f), argnums), argnums)(*inputs) for f in (case.ours, case.defined)
    )
    assert_close(*hessians)


@every_device
@main_cases
def test_jvp_and_vjp(device, case):
    inputs = case.inputs(device, torch.complex128, requires_grad=False)
    tangents = tuple(random(shape, device, torch.complex128) for shape in case.shapes)

    def both(function):
        result, tangent = func.jvp(function, inputs, tangents)
        return result, tangent, func.vjp(function, *inputs)[1](tangent)

    assert_close(both(case.ours), both(case.defined))


@main_cases
def test_vectorised_jacobians_can_be_differentiated(case):
    def gradients(function):
        inputs = case.inputs()
        jacobians = torch.autograd.functional.jacobian(
            lambda *tensors: function(*tensors).sin(), inputs, create_graph=True, vectorize=True
        )
        return torch.autograd.grad(sum(each.square().sum() for each in jacobians), inputs)

    assert_close(gradients(case.ours), gradients(case.defined))


def layouts(tensors):
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]


MEMORY_ORDERS = {
    "contiguous": lambda tensor: tensor,
    "reversed": reversed_in_memory,
    "sliced": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
    "expanded": lambda tensor: tensor[:1].expand(tensor.shape) if tensor.ndim else tensor,
}


@every_device
@every_case
@pytest.mark.parametrize("order", MEMORY_ORDERS)
def test_meta_and_fake_results_are_laid_out_as_real_ones(device, case, order):
    def run(device):
        arrange = MEMORY_ORDERS[order]
        inputs = [
            arrange(torch.ones(shape, device=device)).requires_grad_() for shape in case.shapes
        ]
        result = case.ours(*inputs)
        cotangent = arrange(torch.ones(result.shape, device=device))
        return result, *torch.autograd.grad(result, inputs, cotangent)

    real, meta = run(device), run("meta")
    with FakeTensorMode():
        fake = run(device)
    assert layouts(real) == layouts(meta) == layouts(fake)
    assert meta[0].is_meta and fake[0].device == real[0].device
