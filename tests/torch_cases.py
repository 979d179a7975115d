"""Calls of all four functions on tensors, each beside its definition in plain PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tessreduce

ON_GPU = (pytest.mark.gpu, pytest.mark.needs("torch"))
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])


class Definition:
    """A gather and a scatter-add by index modulo, which autograd differentiates by itself."""

    @staticmethod
    def forward(src, dims, *, batch_dims=0, offset=None):
        shape = (*src.shape[:batch_dims], *dims)
        return src.flatten()[_source_index(shape, src.shape, batch_dims, offset, src.device)]

    @staticmethod
    def backward(grad, src_dims, *, batch_dims=0, offset=None, weight=None, dtype=None):
        shape = (*grad.shape[:batch_dims], *src_dims)
        terms = (grad if weight is None else grad * weight).flatten()
        index = _source_index(grad.shape, shape, batch_dims, offset, grad.device).flatten()
        sums = terms.new_zeros(math.prod(shape)).index_add(0, index, terms)
        return sums.reshape(shape)

    @classmethod
    def add(cls, x, src, *, offset=None):
        return x + cls.forward(src, _layer_shape(x, src), offset=offset)

    @classmethod
    def multiply(cls, x, src, *, offset=None):
        return x * cls.forward(src, _layer_shape(x, src), offset=offset)


def _padded(entries, rank, fill=1):
    return (fill,) * (rank - len(entries)) + tuple(entries)


def _layer_shape(x, src):
    rank = max(x.ndim, src.ndim)
    pairs = zip(_padded(x.shape, rank), _padded(src.shape, rank))
    return [period if extent == 1 else extent for extent, period in pairs]


def _source_index(shape, src_shape, batch_dims, offset, device):
    if not isinstance(offset, tuple):
        offset = (offset or 0,) * (len(src_shape) - batch_dims)
    index = torch.zeros((), dtype=torch.int64, device=device)
    rank = len(shape)
    for extent, period, shift in zip(shape, _padded(src_shape, rank), _padded(offset, rank, 0)):
        along = (torch.arange(extent, device=device) + shift) % max(period, 1)
        index = index[..., None] * period + along
    return index


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    call: Callable
    """Takes the library, then one tensor for each shape."""

    def ours(self, *tensors):
        return self.call(tessreduce, *tensors)

    def defined(self, *tensors):
        return self.call(Definition, *tensors)

    def inputs(self, device="cpu", dtype=torch.float64, requires_grad=True):
        return tuple(
            random(shape, device, dtype, seed).requires_grad_(requires_grad)
            for seed, shape in enumerate(self.shapes)
        )


def random(shape, device="cpu", dtype=torch.float64, seed=9):
    generator = torch.Generator().manual_seed(seed)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.randn(shape, dtype=wide, generator=generator).to(device, dtype)


CASES = {
    case.name: case
    for case in (
        Case("forward", ((2, 3),), lambda t, s: t.forward(s, (2, 5, 4), offset=(1, -1))),
        Case(
            "forward-batch-crop", ((2, 4),), lambda t, s: t.forward(s, (3,), batch_dims=1, offset=2)
        ),
        Case("backward", ((2, 5, 4),), lambda t, g: t.backward(g, (2, 3), offset=1)),
        Case("backward-to-scalar", ((3, 2), ()), lambda t, g, w: t.backward(g, (), weight=w)),
        Case(
            "backward-weight",
            ((2, 5), (2, 5)),
            lambda t, g, w: t.backward(g, (2,), batch_dims=1, offset=1, weight=w),
        ),
        Case(
            "backward-broadcast-weight",
            ((5, 5), (5, 1)),
            lambda t, g, w: t.backward(g, (2, 3), offset=(1, 2), weight=w),
        ),
        Case(
            "backward-crop-to-one",
            ((1, 4), (1, 4)),
            lambda t, g, w: t.backward(g, (3, 2), offset=(2, 0), weight=w),
        ),
        Case("add", ((2, 5), (2,)), lambda t, x, s: t.add(x, s, offset=1)),
        Case("add-broadcast", ((5,), (3, 2)), lambda t, x, s: t.add(x, s, offset=(1, 1))),
        Case("multiply", ((2, 5), (3, 2)), lambda t, x, s: t.multiply(x, s, offset=(2, 1))),
        Case("multiply-shared", ((5, 2), (3, 2, 1)), lambda t, x, s: t.multiply(x, s, offset=1)),
    )
}


def cases(*names):
    return pytest.mark.parametrize(
        "case", [CASES[name] for name in names or CASES], ids=names or list(CASES)
    )


every_case = cases()
main_cases = cases(
    "forward", "backward-broadcast-weight", "add-broadcast", "multiply", "multiply-shared"
)


def with_gradients(function, inputs):
    """The result, and its gradients for a fixed random cotangent."""
    result = function(*inputs)
    cotangent = random(result.shape, result.device, result.dtype)
    return result, *torch.autograd.grad(result, inputs, cotangent)


class OurOperators(TorchDispatchMode):
    """Lists the tessreduce operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tessreduce":
            self.names.append(op.name().removeprefix("tessreduce::"))
        return op(*args, **(kwargs or {}))
