"""Autograd for tensors in plain memory: both passes replay programs that a call's entry holds."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ..._core.program import Runner
from ..base import Entry
from . import autograd, compat
from .gradients import GradientCall, fused, gradient_calls
from .operators import Request
from .tensors import plain_signatures

_MOST_BACKWARD_PASSES = 8
"""For one entry. Each layout of the incoming gradient takes one, and a layer seldom sees two."""


class Tessreduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor | None, b: Tensor | None, entry: Entry) -> Any:
        ctx.entry = entry
        ctx.set_materialize_grads(False)
        if entry.is_product:
            autograd.save_operands(ctx, a, b)
        return entry.run(a, b, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        entry, needed = ctx.entry, ctx.needs_input_grad
        a, b = ctx.saved_tensors if entry.is_product else (None, None)
        # The saved tensors count too: hooks may hand them back in another layout.
        signatures = plain_signatures((a, b, grad))
        if signatures is None or torch.is_grad_enabled():
            return *autograd.gradients(_gradient_calls(entry, needed), a, b, grad), None
        key = needed, *signatures
        if (replay := entry.gradients.get(key)) is None:
            if len(entry.gradients) >= _MOST_BACKWARD_PASSES:
                entry.gradients.clear()
            replay = entry.gradients[key] = _lower(_gradient_calls(entry, needed), a, b, grad)
        return *replay(a, b, grad), None


record = compat.direct_apply(Tessreduce)


def _gradient_calls(entry: Entry, needed: Sequence[bool]) -> list[GradientCall | None]:
    return gradient_calls(Request.of(entry.problem), entry.layouts, needed)


def _lower(calls: Sequence[GradientCall | None], a: Any, b: Any, grad: Tensor) -> Runner:
    """`autograd.gradients` for tensors with these signatures, with every choice made."""
    if both := fused(calls, a, b, grad):
        entry = both.entry(grad, a, b)
        return lambda a, b, grad: entry.run(grad, a, b, None)
    if grad.is_complex():  # Conjugating an operand makes a copy, with a signature of its own.
        return lambda a, b, grad: autograd.gradients(calls, a, b, grad)
    for_a, for_b = (_lower_one(call, (a, b, grad)) for call in calls)
    return lambda *tensors: (for_a(tensors), for_b(tensors))


def _lower_one(call: GradientCall | None, tensors: Sequence[Any]) -> Callable[[Any], Any]:
    if call is None:
        return lambda tensors: None
    if call.request is None:
        return itemgetter(2)
    first, second = call.operands
    entry = call.request.entry(tensors[first], tensors[second])
    return lambda tensors: entry.run(tensors[first], tensors[second], None)
