"""Contests of a whole layer, forward plus backward: `x * src`, `x + src` or `x * scale + shift`."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor

import tessreduce
from bench import reference
from bench.cases import ITEMSIZE, Case, Shape
from bench.contest import Contender, Contest, Entrant
from bench.inputs import DEVICE, channels_last, fresh
from bench.models.operations import STOCK
from bench.peers.pytorch import compile_static
from bench.peers.tiled_ops import with_repeat, with_view
from bench.reference import Expected
from bench.results import AUTO, new_row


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


def layer_contest(layer: Layer, dtype: str, peers: list[str]) -> Contest:
    case = Case(layer.name, layer.result, layer.operands[1], dtype)
    entrants: dict[str, Entrant] = {}
    for name, form in layer.forms().items():
        if name == AUTO or "torch" in peers:
            entrants[name] = lambda _, form=form: differentiated(form)
        if "torch-compile" in peers:
            entrants[f"compiled-{name}"] = lambda _, form=form: differentiated(compile_static(form))
    # Each way, everything is read or written once, but an addend of full size gets the incoming
    # gradient itself. A product also reads its factors again.
    sizes, big = [*map(math.prod, layer.operands)], math.prod(layer.result)
    factors, addends = ([], sizes) if layer.function == "add" else (sizes[:2], sizes[2:])
    elements = 2 * big + 3 * sum(factors) + sum(n if n == big else 2 * n for n in addends)
    return Contest(
        case,
        new_row(case, part="layer"),
        entrants,
        inputs=lambda: layer.tensors(partial(fresh, dtype=dtype)),
        expected=partial(_expected, layer),
        floor_bytes=elements * ITEMSIZE[dtype],
    )


def first_calls(layer: Layer, dtype: str) -> list[Callable[[], None]]:
    return [partial(_compile, layer, dtype, name) for name in layer.forms()]


def _compile(layer: Layer, dtype: str, name: str) -> None:
    tensors = layer.tensors(partial(torch.randn, dtype=getattr(torch, dtype), device=DEVICE))
    differentiated(compile_static(layer.forms()[name])).call(*tensors)


def differentiated(function: Callable[..., Tensor]) -> Contender:
    """Takes the operands, then the incoming gradient. Gives the result, then their gradients."""

    def call(*tensors: Tensor) -> tuple[Tensor, ...]:
        operands, grad = [each.detach().requires_grad_() for each in tensors[:-1]], tensors[-1]
        y = function(*operands)
        return y, *torch.autograd.grad(y, operands, grad)

    return Contender(call)


def _expected(layer: Layer, *tensors: Tensor) -> list[Expected]:
    y, *gradients = differentiated(layer.forms()["torch"]).call(*map(reference.widen, tensors))
    return [Expected(y.detach()), *(Expected(g, y.numel() // g.numel()) for g in gradients)]
