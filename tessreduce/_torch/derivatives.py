"""The operators' derivatives and batching rules, written in terms of the same operators.

So they hold to any order, and for DTensors too.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._layout import Shape
from .._tiling import pad_rank
from . import operators
from .operators import Operator, Request
from .tensors import has_plain_memory, is_sharded, is_transformed, same_shape

Gradients = tuple[Tensor | None, Tensor | None]


class Differentiable(torch.autograd.Function):
    """An operator that is linear in each operand, unless a subclass says otherwise."""

    operator: ClassVar[Operator]

    @classmethod
    def call(cls, a: Tensor | None, b: Tensor | None, request: Request) -> Tensor:
        result: Tensor
        if torch._C._are_functorch_transforms_active():
            result = cls.apply(a, b, request)  # type: ignore[no-untyped-call]
        elif has_plain_memory(a) and has_plain_memory(b):
            run = cls._apply if _is_recorded(a, b) else cls.operator.compute
            result = run(a, b, request)
        elif is_sharded(b if a is None else a):
            result = cls.record(a, b, request)
        else:
            result = cls.operator.op(a, b, *request.for_schema())
        return result

    @classmethod
    def record(cls, a: Tensor | None, b: Tensor | None, request: Request) -> Tensor:
        """Runs the operator, and tells autograd if that is listening."""
        return (cls._apply if _is_recorded(a, b) else cls.forward)(a, b, request)

    @classmethod
    def _apply(cls, a: Tensor | None, b: Tensor | None, request: Request) -> Tensor:
        # `Function.apply` inspects our signature on every call, which outlasts all the rest.
        result: Tensor = super(torch.autograd.Function, cls).apply(a, b, request)  # type: ignore[misc]
        return result

    @classmethod
    def forward(cls, a: Tensor | None, b: Tensor | None, request: Request) -> Tensor:
        if is_sharded(b if a is None else a):
            from . import sharded

            return sharded.run(cls.operator, a, b, request)
        return cls.operator(a, b, request)

    @classmethod
    def setup_context(cls, ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, request = inputs
        ctx.set_materialize_grads(False)
        ctx.request = request
        ctx.gradient_requests = _gradient_request(a, request), _gradient_request(b, request)
        cls.save(ctx, a, b)

    @staticmethod
    def save(ctx: Any, a: Tensor | None, b: Tensor | None) -> None:
        """Each operand is needed only for the other's gradient."""
        for_a, for_b, _ = ctx.needs_input_grad
        ctx.save_for_backward(a if for_b else None, b if for_a else None)
        ctx.save_for_forward(a, b)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        return *cls.gradients(ctx, grad), None

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        """For each operand that needs one. Autograd casts it to the operand's dtype."""
        raise NotImplementedError

    @classmethod
    def jvp(cls, ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None, _: Any) -> Any:
        # Autograd turns forward mode off here, which would make a jvp of this jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            return cls.tangent(ctx, a_tangent, b_tangent)

    @classmethod
    def tangent(cls, ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None) -> Tensor:
        a, b = map(_primal, ctx.saved_tensors)
        if b_tangent is None:
            return cls.call(a_tangent, b, ctx.request)
        if a_tangent is None:
            return cls.call(a, b_tangent, ctx.request)
        return cls.call(a_tangent, b, ctx.request) + cls.call(a, b_tangent, ctx.request)

    @classmethod
    def vmap(cls, info: Any, in_dims: Any, a: Any, b: Any, request: Request) -> tuple[Tensor, int]:
        """The batch becomes a leading axis that is not tiled."""
        a_is_big = cls.operator.roles[0] == "big"
        rank = a.ndim - (in_dims[0] is not None) if a_is_big else len(request.shape)
        a, b = _batch_first(a, in_dims[0], rank), _batch_first(b, in_dims[1], rank)
        if a_is_big:
            a = a.expand(info.batch_size, *a.shape[1:])
        shape = (info.batch_size, *pad_rank(request.shape, rank))
        result = cls.call(a, b, request._replace(shape=shape))
        return result.view(info.batch_size, *request.shape), 0


def _registered(function: type[Differentiable]) -> type[Differentiable]:
    """Gives the bare operator these derivatives too: exported programs call it."""
    function.operator.register_autograd(function.record)
    return function


@_registered
class Fold(Differentiable):
    operator = operators.FOLD

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        big, weight = ctx.saved_tensors
        for_big, for_weight = _wanted(ctx)
        return (
            for_big and _spread(_conj(weight), grad, for_big),
            for_weight and Collapse.call(_conj(big), grad, for_weight),
        )


@_registered
class Spread(Differentiable):
    operator = operators.SPREAD

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        weight, source = ctx.saved_tensors
        for_weight, for_source = _wanted(ctx)
        if for_weight and for_source and _can_fuse(grad, weight, source):
            both: Gradients = operators.multiply_gradients(grad, weight, source, for_source.shifts)
            return both
        return (
            for_weight and Collapse.call(grad, _conj(source), for_weight),
            for_source and Fold.call(grad, _conj(weight), for_source),
        )


@_registered
class Collapse(Differentiable):
    operator = operators.COLLAPSE

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        big, source = ctx.saved_tensors
        for_big, for_source = _wanted(ctx)
        return (
            for_big and _spread(grad, _conj(source), for_big),
            for_source and Fold.call(_conj(big), grad, for_source),
        )


@_registered
class Add(Differentiable):
    operator = operators.ADD

    @staticmethod
    def save(ctx: Any, a: Tensor | None, b: Tensor | None) -> None:
        """The derivatives of a sum depend on neither term."""

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        for_x, for_source = _wanted(ctx)
        source_grad = for_source and Fold.call(grad, None, for_source)
        if for_x is None:
            return None, source_grad
        if same_shape(for_x.shape, grad.shape):
            return grad, source_grad
        return Fold.call(grad, None, for_x._replace(shifts=())), source_grad

    @classmethod
    def tangent(cls, ctx: Any, a_tangent: Any, b_tangent: Any) -> Tensor:
        if a_tangent is None:
            return Spread.call(None, b_tangent, ctx.request)
        if b_tangent is None:
            return Spread.call(None, a_tangent, ctx.request._replace(shifts=()))
        return cls.call(a_tangent, b_tangent, ctx.request)


def _is_recorded(a: Tensor | None, b: Tensor | None) -> bool:
    needs_grad = (a is not None and a.requires_grad) or (b is not None and b.requires_grad)
    return (needs_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def _gradient_request(operand: Any, request: Request) -> Request | None:
    if operand is None:
        return None
    placements = operand.placements if is_sharded(operand) else None
    return Request(tuple(operand.shape), operand.dtype, request.shifts, "auto", placements)


def _wanted(ctx: Any) -> tuple[Request | None, Request | None]:
    (for_a, for_b), needed = ctx.gradient_requests, ctx.needs_input_grad
    return for_a if needed[0] else None, for_b if needed[1] else None


def _spread(weight: Tensor | None, source: Tensor, request: Request) -> Tensor:
    """The big tensor's gradient, in a type that rounds neither factor before their product."""
    if weight is not None:
        request = request.widened_for(weight, source)
    return Spread.call(weight, source, request)


def _primal(tensor: Tensor | None) -> Any:
    return None if tensor is None else forward_ad.unpack_dual(tensor).primal  # type: ignore[no-untyped-call]


def _conj(tensor: Any) -> Any:
    return tensor.conj() if tensor is not None and tensor.is_complex() else tensor


def _can_fuse(grad: Tensor, x: Tensor, source: Tensor) -> bool:
    differentiated_again = torch.is_grad_enabled() or is_transformed()
    return (
        not differentiated_again
        and not is_sharded(grad)
        and operators.can_fuse_gradients(grad, x, source)
    )


def _batch_first(tensor: Tensor | None, batch_axis: int | None, rank: int) -> Tensor | None:
    """A view with the batch, or an axis of extent 1, in front of `rank` others."""
    if tensor is None:
        return None
    tensor = tensor[None] if batch_axis is None else tensor.movedim(batch_axis, 0)
    shape: Shape = tuple(tensor.shape)
    return tensor.view(shape[0], *pad_rank(shape[1:], rank))
