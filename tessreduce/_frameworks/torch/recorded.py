"""Autograd for tensors in plain memory: both passes replay programs that a call's entry holds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.program import Runner
from ..base import Entry
from . import autograd, compat
from .autograd import save_factors
from .gradients import GradientCall, fused, gradient_calls
from .operators import AFFINE_GRADIENTS, Request
from .tensors import plain_signature

_MOST_BACKWARD_RUNNERS = 8
"""For one entry. Each layout of the incoming gradient takes one, and a layer seldom sees two."""


class Tessreduce(torch.autograd.Function):
    """The autograd function for eager calls on ordinary tensors."""

    @staticmethod
    def forward(ctx: Any, entry: Entry, *arrays: Tensor | None) -> Any:
        ctx.entry = entry
        ctx.set_materialize_grads(False)
        a, b = save_factors(ctx, arrays[0], arrays[1]) if entry.is_product else (None, None)
        result = entry.run(*arrays)
        # Lowering it now leaves the backward pass nothing to plan or compile, provided that the
        # incoming gradient has the result's layout, as it does from nearly any next layer.
        if not entry.gradients:
            _backward_runner(entry, ctx.needs_input_grad, a, b, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        entry = ctx.entry
        a, b = ctx.saved_tensors if entry.is_product else (None, None)
        return None, *_backward_runner(entry, ctx.needs_input_grad, a, b, grad)(a, b, grad), None


record = compat.direct_apply(Tessreduce)


def _backward_runner(entry: Entry, needed: Sequence[bool], a: Any, b: Any, grad: Tensor) -> Runner:
    """Finds or makes the function from the saved operands and `grad` to the operands' gradients."""
    key = None
    if compat.is_eager() and not torch.is_grad_enabled():
        # The saved tensors count too: hooks may hand them back in another layout.
        key = plain_signature(a), plain_signature(b), plain_signature(grad), needed
        if replay := entry.gradients.get(key):
            return replay
    calls = gradient_calls(Request.of(entry.problem), entry.layouts, needed[1:])
    if key is None or False in key:
        return partial(autograd.gradients, calls)
    if len(entry.gradients) >= _MOST_BACKWARD_RUNNERS:
        entry.gradients.clear()
    replay = entry.gradients[key] = _lower(calls, a, b, grad)
    return replay


def _lower(calls: Sequence[GradientCall | None], a: Any, b: Any, grad: Tensor) -> Runner:
    """`autograd.gradients` for tensors with these signatures, with every choice made."""
    if request := fused(calls, grad):
        run = request.entry(grad, a, b).lower()
        if len(calls) == 2 or request.operator is AFFINE_GRADIENTS:
            return lambda a, b, grad: run(grad, a, b, None)
        passes_on = calls[2] is not None
        return lambda a, b, grad: (*run(grad, a, b, None), grad if passes_on else None)
    if grad.is_complex():  # Conjugating an operand makes a copy, with a signature of its own.
        return partial(autograd.gradients, calls)
    runners = [_lower_one(call, (a, b, grad, None)) for call in calls]
    return lambda a, b, grad: [run(a, b, grad, None) for run in runners]


def _lower_one(call: GradientCall | None, tensors: Sequence[Any]) -> Runner:
    if call is None:
        return lambda *tensors: None
    if call.request is None:
        return lambda a, b, grad, _: grad
    first, second = call.operands
    run = call.request.entry(tensors[first], tensors[second]).lower()
    return lambda *tensors: run(tensors[first], tensors[second], None)
