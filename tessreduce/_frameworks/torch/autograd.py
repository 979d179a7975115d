"""The operators' derivatives and batching rules, written in terms of the same operators.

So they hold to any order, and for traced, transformed and sharded tensors too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._core.arguments import TILING
from ..._core.layout import pad_rank
from . import compat, operators
from .gradients import GradientCall, fused, gradient_calls
from .operators import EXPAND, EXPAND_ADD, Request
from .tensors import is_memory, is_recorded, is_sharded, is_transformed, layout_of


def call(request: Request, a: Tensor | None, b: Tensor | None) -> Any:
    """Runs an operator, in view of whatever is watching."""
    if compat.is_functorch_active():
        return Differentiable.apply(a, b, request)  # type: ignore[no-untyped-call]
    if (is_memory(a) and is_memory(b)) or is_sharded(b if a is None else a):
        return _record(request, a, b)
    return request.dispatch(a, b)  # whose autograd kernel is `_record`


def gradients(
    calls: Sequence[GradientCall | None],
    a: Any,
    b: Any,
    grad: Tensor,
    placements: Any = (None, None),
) -> Any:
    """For `a` and `b`, which are None unless they were saved. `placements` are theirs."""
    is_final = not (torch.is_grad_enabled() or is_transformed() or is_sharded(grad))
    if is_final and (both := fused(calls, a, b, grad)):
        return both.run(grad, a, b)
    tensors = _conj(a), _conj(b), grad

    def gradient(request: Request | None, operands: tuple[int, ...], placed: Any) -> Any:
        if request is None:
            return grad
        return call(request._replace(placements=placed), *[tensors[index] for index in operands])

    return [each and gradient(*each, placed) for each, placed in zip(calls, placements)]


def save_operands(ctx: Any, a: Tensor | None, b: Tensor | None) -> tuple[Any, Any]:
    """Each factor of a product is needed only for the other's gradient."""
    for_a, for_b, _ = ctx.needs_input_grad
    saved = a if for_b else None, b if for_a else None
    ctx.save_for_backward(*saved)
    return saved


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(a: Tensor | None, b: Tensor | None, request: Request) -> Any:
        if is_sharded(b if a is None else a):
            from . import dtensor

            return dtensor.run(a, b, request)
        return request.run(a, b)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, request = inputs
        ctx.set_materialize_grads(False)
        ctx.request = request
        layouts = list(map(layout_of, request.operator.roles, (a, b)))
        ctx.placements = [each.placements if is_sharded(each) else None for each in (a, b)]
        ctx.calls = gradient_calls(request, layouts, ctx.needs_input_grad)
        ctx.is_product = request.operator is not EXPAND_ADD and all(layouts)
        if ctx.is_product:
            save_operands(ctx, a, b)
            ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        a, b = ctx.saved_tensors if ctx.is_product else (None, None)
        return *gradients(ctx.calls, a, b, grad, ctx.placements), None

    @staticmethod
    def jvp(ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None, _: Any) -> Any:
        request = ctx.request
        # Autograd turns forward mode off here, which would make a jvp of this jvp zero.
        with compat.set_forward_mode_enabled(True):
            if ctx.is_product:
                a, b = (forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors)  # type: ignore[no-untyped-call]
                if a_tangent is None:
                    return call(request, a, b_tangent)
                from_a = call(request, a_tangent, b)
                return from_a if b_tangent is None else from_a + call(request, a, b_tangent)
            if request.operator is EXPAND_ADD and a_tangent is None:
                return call(request._replace(operator=EXPAND), None, b_tangent)
            if request.operator is EXPAND_ADD and b_tangent is None:
                return call(request._replace(operator=EXPAND, formula=TILING), None, a_tangent)
            return call(request, a_tangent, b_tangent)

    @staticmethod
    def vmap(info: Any, in_dims: Any, a: Any, b: Any, request: Request) -> tuple[Tensor, int]:
        """The batch becomes a leading axis that is not tiled."""
        a_is_big = request.operator.roles[0] == "big"
        rank = a.ndim - (in_dims[0] is not None) if a_is_big else len(request.shape)
        a, b = _batch_first(a, in_dims[0], rank), _batch_first(b, in_dims[1], rank)
        if a_is_big:
            a = a.expand(info.batch_size, *a.shape[1:])
        shape = (info.batch_size, *pad_rank(request.shape, rank))
        return call(request._replace(shape=shape), a, b).view(info.batch_size, *request.shape), 0


_apply = compat.direct_apply(Differentiable)


def _record(request: Request, a: Tensor | None, b: Tensor | None) -> Any:
    listening = is_recorded(a, b) or compat.is_forward_mode_active()
    return (_apply if listening else Differentiable.forward)(a, b, request)


operators.register(_record)  # Exported programs call the bare operators, and differentiate them.


def _conj(tensor: Tensor | None) -> Tensor | None:
    return tensor.conj() if tensor is not None and tensor.is_complex() else tensor


def _batch_first(tensor: Tensor | None, batch_axis: int | None, rank: int) -> Tensor | None:
    """A view with the batch, or an axis of extent 1, in front of `rank` others."""
    if tensor is None:
        return None
    tensor = tensor[None] if batch_axis is None else tensor.movedim(batch_axis, 0)
    return tensor.view(tensor.shape[0], *pad_rank(tuple(tensor.shape[1:]), rank))
