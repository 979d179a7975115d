"""Contests of a whole layer, forward plus backward: `x * src` or `x + src`, with `src` tiled."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

import tessreduce
from bench import reference
from bench.cases import ITEMSIZE, Case, Shape
from bench.contest import Contender, Contest, Entrant
from bench.inputs import DEVICE, fresh
from bench.peers.pytorch import compile_static
from bench.peers.tiled_ops import with_repeat, with_view
from bench.reference import Expected
from bench.results import AUTO, new_row

Binary = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Layer:
    case: Case  # its `grad` is the shape of the layer's result
    x: Shape
    op: Binary

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        return self.x, self.case.src, self.case.grad


_STYLE = Case("multiply", grad=(32, 262144, 3, 3), src=(32, 512, 1, 1))
_BIAS = Case("add", grad=(32, 512, 64, 64), src=(1, 512, 1, 1))
_LAYERS = (
    Layer(_STYLE, _STYLE.grad, operator.mul),
    Layer(replace(_STYLE, name="multiply-shared"), _STYLE.grad[1:], operator.mul),
    Layer(_BIAS, _BIAS.grad, operator.add),
)
_FORMS = {"repeat": with_repeat, "view": with_view}


def layers(dtypes: list[str]) -> list[Layer]:
    return [replace(n, case=replace(n.case, dtype=dtype)) for n in _LAYERS for dtype in dtypes]


def layer_contest(layer: Layer, peers: list[str]) -> Contest:
    case = layer.case
    ours = tessreduce.multiply if layer.op is operator.mul else tessreduce.add
    entrants: dict[str, Entrant] = {AUTO: lambda _: differentiated(ours)}
    for name in _FORMS:
        if "torch" in peers:
            entrants[name] = lambda _, name=name: differentiated(_form(layer, name))
        if "torch-compile" in peers:
            entrants[f"compiled-{name}"] = lambda _, name=name: _compiled(layer, name)
    # Both ways, everything is read or written once; a product also reads its operands again
    # and writes x's gradient, which a sum hands on.
    x_bytes = math.prod(layer.x) * ITEMSIZE[case.dtype]
    again = 2 * x_bytes + case.src_bytes if layer.op is operator.mul else 0
    return Contest(
        case,
        new_row(case, part="layer", x_bytes=x_bytes),
        entrants,
        inputs=lambda: tuple(fresh(shape, case.dtype) for shape in layer.shapes),
        expected=partial(_expected, layer),
        floor_bytes=x_bytes + 2 * case.grad_bytes + 2 * case.src_bytes + again,
    )


def first_calls(layer: Layer) -> list[Callable[[], None]]:
    return [partial(_compile, layer, name) for name in _FORMS]


def _compile(layer: Layer, form: str) -> None:
    dtype = getattr(torch, layer.case.dtype)
    _compiled(layer, form).call(*(torch.randn(s, dtype=dtype, device=DEVICE) for s in layer.shapes))


def _form(layer: Layer, name: str) -> Binary:
    form, op = _FORMS[name], layer.op
    return lambda x, src: form(op, x, src)


def _compiled(layer: Layer, form: str) -> Contender:
    return differentiated(compile_static(_form(layer, form)))


def differentiated(function: Callable[..., torch.Tensor]) -> Contender:
    """Takes the operands, then the incoming gradient. Gives the result, then their gradients."""

    def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        operands, grad = [each.detach().requires_grad_() for each in tensors[:-1]], tensors[-1]
        y = function(*operands)
        return y, *torch.autograd.grad(y, operands, grad)

    return Contender(call)


def _expected(
    layer: Layer, x: torch.Tensor, src: torch.Tensor, grad: torch.Tensor
) -> list[Expected]:
    case = layer.case
    x, tiled, grad = reference.widen(x), reference.forward(src, case.grad), reference.widen(grad)
    to_x, to_src = (grad * tiled, grad * x) if layer.op is operator.mul else (grad, grad)
    return [
        Expected(layer.op(x, tiled)),
        Expected(to_x.sum_to_size(layer.x), grad.numel() // x.numel()),
        Expected(reference.backward(to_src, case.src), case.copies),
    ]
