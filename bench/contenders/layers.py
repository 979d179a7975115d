"""Layers that multiply and add, ours and in plain PyTorch: styles, scales, biases and gates."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import torch
from torch import Tensor

import tessreduce
from bench.cases import Shape
from bench.contenders.peers.tiled_ops import with_repeat, with_view
from bench.inputs import channels_last
from bench.models.operations import STOCK
from bench.reference import Expected, widen
from bench.results import AUTO


@dataclass(frozen=True)
class Layer:
    name: str
    function: str
    operands: tuple[Shape, ...]
    tiled_axes: Shape = ()
    is_channels_last: bool = False

    @property
    def result(self) -> Shape:
        columns = zip_longest(*map(reversed, self.operands), fillvalue=1)
        return tuple(map(max, columns))[::-1]

    def halved(self) -> Self:
        """With half the batch."""
        batch = self.result[0]
        shapes = [(batch // 2, *s[1:]) if s[0] == batch else s for s in self.operands]
        return replace(self, operands=(*shapes,))

    def forms(self) -> dict[str, Callable[..., Tensor]]:
        """Ours, and those that users write in plain PyTorch."""
        function, tiled_axes = getattr(tessreduce, self.function), self.tiled_axes
        forms = {AUTO: lambda *operands: function(*operands, tiled_axes=tiled_axes)}
        if not tiled_axes:
            stock = getattr(STOCK, self.function)
            return forms | {"torch": lambda *operands: stock(*operands)}
        return forms | {
            "torch": lambda x, src: with_view(operator.mul, x, src),
            "torch-repeat": lambda x, src: with_repeat(operator.mul, x, src),
        }

    def tensors(self, make: Callable[[Shape], Tensor]) -> tuple[Tensor, ...]:
        """The operands, then the incoming gradient."""
        tensors = map(make, (*self.operands, self.result))
        return tuple(map(channels_last, tensors) if self.is_channels_last else tensors)


_WEIGHTS, _STYLES = (32, 262144, 3, 3), (32, 512, 1, 1)
_IMAGES, _SCALES, _NOISE = (32, 256, 64, 64), (32, 256, 1, 1), (32, 1, 64, 64)
_TOKENS, _CONDITION = (32, 1024, 1152), (32, 1, 1152)
LAYERS = (
    Layer("styles", "multiply", (_WEIGHTS, _STYLES), tiled_axes=(1,)),
    Layer("shared-styles", "multiply", (_WEIGHTS[1:], _STYLES), tiled_axes=(1,)),
    Layer("scale", "multiply", (_IMAGES, _SCALES)),
    Layer("adaln", "affine", (_TOKENS, _CONDITION, _CONDITION)),
    Layer("noise", "affine", (_IMAGES, _SCALES, _NOISE)),
    Layer("film", "affine", (_IMAGES, _SCALES, _SCALES)),
    Layer("gated", "affine", (_TOKENS, _CONDITION, _TOKENS)),
    Layer("noise-nhwc", "affine", (_IMAGES, _SCALES, _NOISE), is_channels_last=True),
    Layer("bias", "add", ((32, 512, 64, 64), (1, 512, 1, 1))),
)


def with_gradients(function: Callable[..., Tensor], *tensors: Tensor) -> tuple[Tensor, ...]:
    """Takes the operands, then the incoming gradient. Gives the result, then their gradients."""
    operands, grad = [each.detach().requires_grad_() for each in tensors[:-1]], tensors[-1]
    y = function(*operands)
    return y, *torch.autograd.grad(y, operands, grad)


def expected_of(function: Callable[..., Tensor], *tensors: Tensor) -> list[Expected]:
    """What `with_gradients` gives in float64."""
    y, *gradients = with_gradients(function, *map(widen, tensors))
    return [Expected(y.detach()), *(Expected(g, y.numel() // g.numel()) for g in gradients)]
