"""Tensors that are recorded or traced get the errors that plain ones do, and a few of their own."""

import pytest

pytest.importorskip("torch")

import torch
from torch.autograd import forward_ad

from tessreduce import add, backward, forward, multiply

pytestmark = pytest.mark.needs("torch")

BAD_CALLS = {
    "too many axes": lambda new: backward(new(6), (2, 2)),
    "negative extent": lambda new: backward(new(6), (-1,)),
    "float extent": lambda new: forward(new(3), (6.0,)),
    "zero period": lambda new: backward(new(6), (0,)),
    "short crop": lambda new: forward(new(4), (2, 3)),
    "unnamed axis": lambda new: multiply(new(2, 3), new(4)),
    "one stretch": lambda new: backward(new(2, 4), (2, 2), stretch=2),
    "short with batch": lambda new: backward(new(2, 3, 4), (2,), batch_dims=1),
    "batch_dims": lambda new: forward(new(3), (), batch_dims=2),
    "long offset": lambda new: add(new(6), new(3), offset=(1, 2), tiled_axes=0),
    "weight shape": lambda new: backward(new(6), (3,), weight=new(3)),
    "weight dtype": lambda new: backward(new(6), (3,), weight=new(6).double()),
    "dtype kind": lambda new: backward(new(6), (3,), dtype=torch.int32),
    "unsupported dtype": lambda new: backward(new(6).to(torch.float8_e5m2), (3,)),
    "unsupported operand": lambda new: add(new(6), new(3).to(torch.float8_e5m2fnuz), tiled_axes=0),
    "accumulate alone": lambda new: backward(new(6), (3,), accumulate=True),
    "backend": lambda new: backward(new(6), (3,), backend="fast"),
    "mixed kinds": lambda new: add(new(6), [1.0, 2.0], tiled_axes=0),
}
BAD_OUTS = {
    "shape": lambda new: backward(new(6), (3,), out=new(2)),
    "dtype": lambda new: forward(new(3), (6,), out=new(6).double()),
    "broadcast": lambda new: forward(new(3), (6,), out=new(1).expand(6)),
    "overlap": lambda new: backward(grad := new(6), (3,), out=grad[3:]),
    "conjugated": lambda new: forward(new(3).cfloat(), (6,), out=new(6).cfloat().conj()),
}


def error_of(call, **options):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(lambda *shape: torch.ones(shape, **options))
    return caught.type, str(caught.value)


@pytest.mark.parametrize("options", [{"requires_grad": True}, {"device": "meta"}], ids=str)
@pytest.mark.parametrize("name", BAD_CALLS)
def test_the_same_error_as_for_plain_tensors(name, options):
    assert error_of(BAD_CALLS[name], **options) == error_of(BAD_CALLS[name])


@pytest.mark.parametrize("name", BAD_OUTS)
def test_the_same_error_for_a_traced_out(name):
    assert error_of(BAD_OUTS[name], device="meta") == error_of(BAD_OUTS[name])


def test_a_traced_out_may_lie_beside_the_input():
    memory = torch.ones(9, device="meta")
    out = memory[6:]
    assert backward(memory[:6], (3,), out=out) is out


@pytest.mark.parametrize("learner", ["grad", "weight", "out"])
def test_out_is_refused_only_while_autograd_records(learner):
    tensors = {"grad": torch.ones(6), "weight": torch.ones(6), "out": torch.zeros(3)}
    tensors[learner].requires_grad_()
    with pytest.raises(ValueError, match=f"while autograd records, and {learner} requires grad"):
        backward(src_dims=(3,), **tensors)
    assert tensors["out"].tolist() == [0, 0, 0]
    with torch.no_grad():
        backward(src_dims=(3,), **tensors)
    assert tensors["out"].tolist() == [2, 2, 2]


def test_out_is_refused_under_transforms():
    def call(src):
        return forward(src, (6,), out=torch.empty(6))

    with pytest.raises(ValueError, match=r"under a torch\.func transform"):
        torch.func.vmap(call)(torch.ones(2, 3))
    with forward_ad.dual_level(), pytest.raises(ValueError, match="in forward mode"):
        call(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def test_tensors_on_two_devices():
    with pytest.raises(ValueError, match="src is on meta but x is on cpu"):
        add(torch.ones(6), torch.ones(3, device="meta"), tiled_axes=0)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        lambda tensor: torch.nested.nested_tensor(list(tensor)),
        lambda tensor: torch.nested.nested_tensor(list(tensor), layout=torch.jagged),
    ],
    ids=["sparse", "nested", "jagged"],
)
def test_sparse_and_nested_tensors(convert):
    with pytest.raises(TypeError, match="is a sparse or nested tensor"):
        backward(convert(torch.ones(2, 6)), (3,))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_jit_trace_is_refused_rather_than_left_with_a_constant():
    with pytest.raises(RuntimeError, match=r"use torch\.compile"):
        torch.jit.trace(lambda grad: backward(grad, (3,)), torch.ones(6))
