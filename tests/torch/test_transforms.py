"""torch.func, meta and fake tensors, tensor subclasses, and the operators' registration."""

import itertools

import pytest

pytest.importorskip("torch")

import torch
from tests.support.torch_cases import (
    CASES,
    Definition,
    every_case,
    every_device,
    main_cases,
    random,
    with_gradients,
)
from torch import func
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tessreduce
from tessreduce._frameworks import torch as _  # noqa: F401  (registers the operators)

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


def test_vmap_keeps_the_promotion_of_a_tensor_with_no_axes():
    x, src = random((3, 4), dtype=torch.bfloat16), random((3,), dtype=torch.float32)
    expected = torch.stack([tessreduce.multiply(*pair) for pair in zip(x, src)])
    assert_close(func.vmap(tessreduce.multiply)(x, src), expected, rtol=0, atol=0)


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


def reversed_in_memory(tensor):
    axes = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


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


@every_device
@pytest.mark.parametrize("name", ["add", "multiply"])
def test_channels_last_stays_channels_last(device, name):
    x = random((2, 6, 4, 5), device).contiguous(memory_format=torch.channels_last)
    result = getattr(tessreduce, name)(x, random((3, 1, 1), device).requires_grad_(), tiled_axes=1)
    assert result.stride() == x.stride()


@every_device
@pytest.mark.parametrize(
    ("name", "a", "b", "shape", "shifts"),
    [
        ("fold", (4, 7), None, (3,), (1,)),
        ("fold", (4, 7), (4, 1), (2, 3), ()),
        ("spread", None, (2, 3), (4, 7), (1, 2)),
        ("spread", (7,), (4, 3), (4, 7), (1, 2)),
        ("collapse", (4, 7), (4, 3), (7,), (1, 2)),
        ("add", (4, 7), (2, 3), (4, 7), (1, 2)),
    ],
    ids=str,
)
def test_opcheck(device, name, a, b, shape, shifts):
    tensors = [
        each and reversed_in_memory(random(each, device)).requires_grad_() for each in (a, b)
    ]
    op = getattr(torch.ops.tessreduce, name).default
    torch.library.opcheck(op, (*tensors, shape, torch.float64, shifts, "auto"))


@every_device
def test_opcheck_of_affine(device):
    shapes = (4, 7), (2, 3), (4, 1)
    tensors = [reversed_in_memory(random(each, device)).requires_grad_() for each in shapes]
    arguments = *tensors, (4, 7), torch.float32, (), "auto"
    torch.library.opcheck(torch.ops.tessreduce.affine.default, arguments)


@main_cases
def test_make_fx_on_real_tensors_records_the_call(case):
    graph = make_fx(lambda *tensors: case.ours(*tensors))(*case.inputs(requires_grad=False))
    others = [random(shape, seed=30) for shape in case.shapes]
    assert_close(graph(*others), case.defined(*others))


@every_device
@pytest.mark.parametrize("transform", [func.vmap, func.grad, func.jacfwd])
def test_plan_under_a_transform_is_that_of_one_sample(device, transform):
    plans, weight = [], random((6,), device)

    def planned(grad):
        plans.append(tessreduce.plan(grad, 3, weight=weight, out=grad.new_empty(3)))
        return grad.sum()

    sample = random((4, 6), device)
    transform(planned)(torch.stack([sample] * 2) if transform is func.vmap else sample)
    assert plans == [tessreduce.plan(sample, 3, weight=weight)]


@pytest.mark.filterwarnings("error")
def test_plan_of_a_fake_tensor():
    grad = random((4, 6))
    with FakeTensorMode() as mode:
        planned = tessreduce.plan(mode.from_tensor(grad), 3, weight=0.5)
    assert planned == tessreduce.plan(grad, 3, weight=0.5)


def test_a_tensor_subclass_keeps_its_type_and_gradients():
    class Tagged(torch.Tensor):
        pass

    x, src = inputs = CASES["multiply"].inputs()
    result = tessreduce.multiply(x.as_subclass(Tagged), src, tiled_axes=(0, 1))
    assert type(result) is Tagged
    expected = Definition.multiply(x, src)
    gradients = (torch.autograd.grad(y.sum(), inputs) for y in (result, expected))
    assert_close(*gradients)
