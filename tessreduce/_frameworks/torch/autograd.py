"""The operators' derivatives and batching rules, written in terms of the same operators.

So they hold to any order, and for traced, transformed and sharded tensors too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.arguments import TILING
from tessreduce._core.layout import pad_rank

from . import compat, operators
from .gradients import GradientCall, fused, gradient_calls, is_product
from .operators import AFFINE, EXPAND, EXPAND_ADD, Request
from .sizes import with_sizes
from .tensors import has_tangent, is_memory, is_recorded, is_sharded, layout_of


def call(request: Request, *tensors: Tensor | None) -> Any:
    """Runs an operator, in view of whatever is watching."""
    decomposes = request.decomposes or compat.is_exporting_to_onnx()
    is_direct = decomposes or all(map(is_memory, tensors)) or any(map(is_sharded, tensors))
    if is_direct and not compat.is_functorch_active():
        return _record(request, *tensors)
    return request.dispatch(*tensors)  # whose autograd kernel is `_record`


def gradients(
    calls: Sequence[GradientCall | None],
    a: Any,
    b: Any,
    grad: Tensor,
    placements: Any = (None, None, None),
) -> Any:
    """For each operand. `a` and `b` are the first two, or None unless they were saved."""
    if grad.layout is not torch.strided:  # as a sparse embedding sends
        grad = grad.to_dense()
    is_final = not (torch.is_grad_enabled() or compat.is_functorch_active() or is_sharded(grad))
    request = fused(calls, grad, a, b) if is_final else None
    done = list(request.run(grad, a, b) if request and not has_tangent(grad, a, b) else ())
    tensors = (None, None, grad) if done else (_conj(a), _conj(b), grad)

    def gradient(each: GradientCall, placed: Any) -> Any:
        if each.request is None:
            return grad
        return call(each.request._replace(placements=placed), *each.pick(tensors))

    rest = [*zip(calls, placements)][len(done) :]
    return done + [each and gradient(each, placed) for each, placed in rest]


def save_factors(ctx: Any, a: Tensor | None, b: Tensor | None) -> tuple[Any, Any]:
    """Each is needed only for the other's gradient. They are a function's inputs 1 and 2."""
    needed = ctx.needs_input_grad
    saved = a if needed[2] else None, b if needed[1] else None
    ctx.save_for_backward(*saved)
    return saved


class Differentiable(compat.SingleLevelFunction):
    """Gives an operator's result its derivatives. It comes in a tuple, as it is no input."""

    @staticmethod
    def forward(call: tuple[Request, Tensor], *tensors: Tensor | None) -> Any:
        return call[1]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        (request, _), *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.request = request
        layouts = list(map(layout_of, request.operator.operands, tensors))
        ctx.placements = [each.placements if is_sharded(each) else None for each in tensors]
        ctx.calls = with_sizes(gradient_calls, request, layouts, ctx.needs_input_grad[1:])
        ctx.is_product = is_product(request, layouts)
        if ctx.is_product:
            save_factors(ctx, *tensors[:2])
            ctx.save_for_forward(*tensors[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        a, b = ctx.saved_tensors if ctx.is_product else (None, None)
        return None, *gradients(ctx.calls, a, b, grad, ctx.placements)

    @staticmethod
    def jvp(ctx: Any, _: Any, *tangents: Tensor | None) -> Any:
        request = ctx.request
        # Autograd turns forward mode off here, which would make a jvp of this jvp zero.
        with compat.set_forward_mode_enabled(True):
            if not ctx.is_product:
                return _tangent_of_linear(request, *tangents)
            factors = [compat.unpack_dual(each)[0] for each in ctx.saved_tensors]
            if request.operator is not AFFINE:
                return _tangent_of_product(request, *factors, *tangents)
            product = _tangent_of_product(
                request._replace(operator=EXPAND), *factors, *tangents[:2]
            )
            if tangents[2] is None:
                return product
            return _tangent_of_linear(request._replace(operator=EXPAND_ADD), product, tangents[2])


_apply = compat.direct_apply(Differentiable)


def _record(request: Request, *tensors: Tensor | None) -> Any:
    """The operators' autograd kernel. Under `torch.func` it runs once for each derivative."""
    if compat.is_functorch_active():
        result = request.redispatch(*tensors)
        with compat.single_level_functions():
            return _apply((request, result), *tensors)
    may_be_dual = has_tangent(*tensors) if all(map(is_memory, tensors)) else True
    if not (may_be_dual or is_recorded(*tensors)):
        return _run(request, *tensors)
    with torch.no_grad(), compat.set_forward_mode_enabled(False):
        result = _run(request, *tensors)
    return _apply((request, result), *tensors)


def _run(request: Request, *tensors: Tensor | None) -> Any:
    if any(map(is_sharded, tensors)):
        from . import dtensor

        return dtensor.run(request, *tensors)
    return request.run(*tensors)


def _batch(
    size: int, in_dims: Sequence[Any], request: Request, *tensors: Any
) -> tuple[Tensor, int]:
    """The operators' batching rule. The batch becomes a leading axis that is not tiled."""
    a_is_big = request.operator.operands[0] == "big"
    rank = tensors[0].ndim - (in_dims[0] is not None) if a_is_big else len(request.shape)
    a, *rest = (_batch_first(*each, rank) for each in zip(tensors, in_dims))
    if a_is_big:
        a = a.expand(size, *a.shape[1:])
    batched = request._replace(shape=(size, *pad_rank(request.shape, rank)))
    return call(batched, a, *rest).view(size, *request.shape), 0


operators.register(_record, _batch)


def _tangent_of_product(request: Request, *tensors: Any) -> Any:
    """From the two factors, then their tangents. None if both of those are."""
    a, b, a_tangent, b_tangent = tensors
    from_a = None if a_tangent is None else call(request, a_tangent, b)
    if b_tangent is None:
        return from_a
    from_b = call(request, a, b_tangent)
    return from_b if from_a is None else from_a + from_b


def _tangent_of_linear(request: Request, *tangents: Any) -> Any:
    a, b = tangents
    if request.operator is EXPAND_ADD and a is None:
        return call(request._replace(operator=EXPAND), None, b)
    if request.operator is EXPAND_ADD and b is None:
        return call(request._replace(operator=EXPAND, formula=TILING), None, a)
    return call(request, a, b)


def _conj(tensor: Tensor | None) -> Tensor | None:
    return tensor.conj() if tensor is not None and tensor.is_complex() else tensor


def _batch_first(tensor: Tensor | None, batch_axis: int | None, rank: int) -> Any:
    """A view with the batch, or an axis of extent 1, in front of `rank` others."""
    if tensor is None:
        return None
    tensor = tensor[None] if batch_axis is None else tensor.movedim(batch_axis, 0)
    return tensor.view(tensor.shape[0], *pad_rank(tuple(tensor.shape[1:]), rank))
