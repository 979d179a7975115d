"""Autograd for tensors in plain memory: both passes replay programs that a call's entry holds."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.program import Runner

from ..base import Entry
from . import autograd, compat
from .autograd import save_factors
from .gradients import GradientCall, fused, gradient_calls
from .operators import AFFINE_GRADIENTS, Request
from .tensors import plain_signatures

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
            _backward_runner(entry, ctx.needs_input_grad, (a, b, result))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        entry = ctx.entry
        a, b = ctx.saved_tensors if entry.is_product else (None, None)
        return _backward_runner(entry, ctx.needs_input_grad, (a, b, grad))(a, b, grad)


record = compat.direct_apply(Tessreduce)


def _backward_runner(entry: Entry, needed: Sequence[bool], tensors: tuple[Any, ...]) -> Runner:
    """Finds or makes the function from the saved operands and `grad` to what `backward` returns."""
    signatures = None
    if compat.is_eager() and not torch.is_grad_enabled():
        # The saved tensors count too: hooks may hand them back in another layout.
        signatures, _ = plain_signatures(tensors)
        if replay := entry.gradients.get((signatures, needed)):
            return replay
    calls = gradient_calls(Request.of(entry.problem), entry.layouts, needed[1:])
    if not signatures:
        return partial(_unlowered, calls)
    if len(entry.gradients) >= _MOST_BACKWARD_RUNNERS:
        entry.gradients.clear()
    replay = entry.gradients[signatures, needed] = _lower(calls, *tensors)
    return replay


def _unlowered(calls: Sequence[GradientCall | None], *tensors: Any) -> Any:
    return None, *autograd.gradients(calls, *tensors), None


def _lower(calls: Sequence[GradientCall | None], a: Any, b: Any, grad: Tensor) -> Runner:
    """`_unlowered` for tensors with these signatures, with every choice made.

    Autograd ignores any Nones past the last input's.
    """
    calls = [*calls, None][:3]
    if request := fused(calls, grad, a, b):
        run = request.entry(grad, a, b).lower()
        if calls[2] and request.operator is not AFFINE_GRADIENTS:
            for_bias = _lower_one(calls[2], a, b, grad)
            return lambda *t: (None, *run(t[2], t[0], t[1], None), for_bias(t), None)
        return lambda a, b, grad: (None, *run(grad, a, b, None), None, None)
    if grad.is_complex():  # Conjugating an operand makes a copy, with a signature of its own.
        return partial(_unlowered, calls)
    for_a, for_b, for_c = (call and _lower_one(call, a, b, grad) for call in calls)
    return lambda *t: (None, for_a and for_a(t), for_b and for_b(t), for_c and for_c(t), None)


def _lower_one(call: GradientCall, *tensors: Any) -> Runner:
    if call.request is None:
        return itemgetter(2)
    first, second = call.operands
    run = call.request.entry(*call.pick(tensors)).lower()
    if second is None:
        return lambda tensors: run(tensors[first], None, None)
    return lambda tensors: run(tensors[first], tensors[second], None)
