"""Promotion and plans under torch.func, tensor subclasses, and the operators' registration."""

import pytest

pytest.importorskip("torch")

import torch
from tests.support.operations import CASES, Definition
from tests.support.tensors import every_device, random, reversed_in_memory
from torch import func
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import tessreduce
from tessreduce._frameworks import torch as _  # noqa: F401  (registers the operators)

pytestmark = pytest.mark.needs("torch")


def test_vmap_keeps_the_promotion_of_a_tensor_with_no_axes():
    x, src = random((3, 4), dtype=torch.bfloat16), random((3,), dtype=torch.float32)
    expected = torch.stack([tessreduce.multiply(*pair) for pair in zip(x, src)])
    assert_close(func.vmap(tessreduce.multiply)(x, src), expected, rtol=0, atol=0)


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


def test_the_tangent_of_affine_adds_the_shifts_before_it_rounds():
    x, scale, shift, *tangents = torch.tensor([[300], [1], [0], [300], [-60000]]).half()
    found = func.jvp(lambda *each: tessreduce.affine(x, *each), (scale, shift), (*tangents,))[1]
    assert found.item() == 30000
