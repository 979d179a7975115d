"""Calls of every function on tensors, each beside its definition in plain PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tessreduce

from .oracle import layer_shape, source_index

ON_GPU = (pytest.mark.gpu, pytest.mark.needs("torch"))
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])


class Definition:
    """A gather and a scatter-add by the oracle's indices, which autograd differentiates."""

    @staticmethod
    def forward(src, dims, *, batch_dims=0, **formula):
        shape = (*src.shape[:batch_dims], *dims)
        index = torch.tensor(source_index(shape, src.shape, batch_dims, **formula)).to(src.device)
        return torch.cat([src.flatten(), src.new_zeros(1)])[index].reshape(shape)

    @staticmethod
    def backward(grad, src_dims, *, batch_dims=0, weight=None, dtype=None, **formula):
        shape = (*grad.shape[:batch_dims], *src_dims)
        terms = (grad if weight is None else grad * weight).flatten()
        index = torch.tensor(source_index(grad.shape, shape, batch_dims, **formula)).to(grad.device)
        return terms.new_zeros(math.prod(shape) + 1).index_add(0, index, terms)[:-1].reshape(shape)

    @classmethod
    def affine(cls, x, scale, shift, **options):
        return cls.add(cls.multiply(x, scale, **options), shift, **options)

    @classmethod
    def add(cls, x, src, *, offset=None, stretch=1, tiled_axes=()):
        shape = layer_shape(x.shape, src.shape, stretch, tiled_axes)
        return x + cls.forward(src, shape, offset=offset, stretch=stretch)

    @classmethod
    def multiply(cls, x, src, *, offset=None, stretch=1, tiled_axes=()):
        shape = layer_shape(x.shape, src.shape, stretch, tiled_axes)
        return x * cls.forward(src, shape, offset=offset, stretch=stretch)

    @classmethod
    def pad(cls, x, pairs, mode="constant"):
        dims = [before + extent + after for extent, (before, after) in zip(x.shape, pairs)]
        return cls.forward(x, dims, offset=tuple(-before for before, _ in pairs), mode=mode)

    repeat, tile = staticmethod(torch.repeat_interleave), staticmethod(torch.tile)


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
        Case("add", ((2, 5), (2,)), lambda t, x, s: t.add(x, s, offset=1, tiled_axes=1)),
        Case(
            "add-broadcast",
            ((5,), (3, 2)),
            lambda t, x, s: t.add(x, s, offset=(1, 1), tiled_axes=1),
        ),
        Case(
            "multiply",
            ((2, 5), (3, 2)),
            lambda t, x, s: t.multiply(x, s, offset=(2, 1), tiled_axes=(0, 1)),
        ),
        Case(
            "multiply-shared",
            ((5, 2), (3, 2, 1)),
            lambda t, x, s: t.multiply(x, s, offset=(1, 1, 1), tiled_axes=1),
        ),
        Case(
            "add-decode-step",
            ((2, 1, 3), (5, 3)),
            lambda t, x, s: t.add(x, s, offset=(2, 0), tiled_axes=1),
        ),
        Case("affine", ((2, 5), (1, 2), (3,)), lambda t, *a: t.affine(*a, tiled_axes=-1)),
        Case("affine-crossed", ((3, 4), (3, 1), (4,)), lambda t, *a: t.affine(*a)),
        Case("affine-gated", ((3, 2), (2,), (3, 2)), lambda t, *a: t.affine(*a)),
        Case("affine-shared", ((4,), (2,), (3, 1)), lambda t, *a: t.affine(*a, tiled_axes=-1)),
        Case(
            "affine-blocks",
            ((5, 7), (3, 1), (2, 3)),
            lambda t, *a: t.affine(*a, stretch=(2, 3), tiled_axes=0),
        ),
        Case("pad", ((3, 4),), lambda t, x: t.pad(x, ((1, 2), (5, 0)), ("constant", "reflect"))),
        Case("pad-edge", ((3, 2),), lambda t, x: t.pad(x, ((0, 0), (1, 2)), "edge")),
        Case("repeat", ((3, 2),), lambda t, x: t.repeat(x, 2, 0)),
        Case("repeat-flat", ((3, 2),), lambda t, x: t.repeat(x, 2)),
        Case("tile", ((3, 2),), lambda t, x: t.tile(x, (2, 1, 2))),
        Case(
            "backward-modes",
            ((5, 7), (5, 1)),
            lambda t, g, w: t.backward(
                g, (2, 3), offset=-1, mode=("constant", "symmetric"), stretch=(1, 2), weight=w
            ),
        ),
        Case(
            "backward-mirrored-weight",
            ((4, 5), (4, 5)),
            lambda t, g, w: t.backward(
                g, (2, 3), offset=-1, mode=("constant", "reflect"), weight=w
            ),
        ),
        Case("add-blocks", ((4, 6), (2, 2)), lambda t, x, s: t.add(x, s, stretch=(2, 3))),
        Case("multiply-blocks", ((3, 7), (2, 3)), lambda t, x, s: t.multiply(x, s, stretch=(2, 3))),
        Case(
            "multiply-shared-blocks",
            ((1, 7), (3, 2)),
            lambda t, x, s: t.multiply(x, s, offset=(1,), stretch=(2,), tiled_axes=1),
        ),
    )
}


def cases(*names):
    return pytest.mark.parametrize(
        "case", [CASES[name] for name in names or CASES], ids=names or list(CASES)
    )


every_case = cases()
main_cases = cases(
    "forward",
    "backward-broadcast-weight",
    "add-broadcast",
    "multiply",
    "multiply-shared",
    "affine",
    "pad",
    "backward-modes",
    "multiply-blocks",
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
