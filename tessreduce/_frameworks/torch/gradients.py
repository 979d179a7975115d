"""Which operators give an operator's gradients. Autograd casts those to the operands' dtypes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._backends.cuda import why_no_kernels
from ..._core.arguments import TILING
from ..._core.dtypes import common_dtype
from ..._core.layout import same_shape
from .operators import EXPAND, EXPAND_ADD, FUSED, REDUCE, UNBROADCAST, Request

_GIVING = {operator.roles[2]: operator for operator in (REDUCE, EXPAND, UNBROADCAST)}


class GradientCall(NamedTuple):
    request: Request | None
    """None if the incoming gradient itself will do."""
    operands: tuple[int, ...] = ()
    """Indices into `a`, `b` and the incoming gradient. The first two are conjugated."""


def gradient_calls(
    request: Request, layouts: Sequence[Any], needed: Sequence[bool]
) -> list[GradientCall | None]:
    """The operator call that gives each operand's gradient, or None if that is not needed."""
    roles, (a, b, *_) = request.operator.roles, layouts
    big = a.shape if roles[0] == "big" else request.shape

    def call_for(index: int) -> GradientCall:
        operator, formula = _GIVING[roles[index]], request.formula
        shape, dtype = layouts[index].shape, layouts[index].dtype
        sums_nothing = operator is not REDUCE and same_shape(shape, big)
        if request.operator is EXPAND_ADD and index == 0:
            if sums_nothing:
                return GradientCall(None)
            operator, formula = REDUCE, TILING
        elif sums_nothing and a and b:
            # Neither factor is rounded before the product: a scaled loss may not fit a half.
            wide = common_dtype(request.dtype, a.dtype, b.dtype)
            dtype = wide if operator is EXPAND or wide == request.dtype else dtype
        operands = tuple(map(roles.index, operator.roles[:2]))
        return GradientCall(Request(operator, shape, dtype, formula, request.order), operands)

    return [call_for(index) if needed[index] else None for index in range(2)]


def fused(calls: Sequence[GradientCall | None], x: Any, src: Any, grad: Tensor) -> Request | None:
    """One call on `grad`, `x` and `src` that does both of these in one pass, if there is one."""
    requests = [call.request for call in calls if call and call.request]
    if [request.operator for request in requests] != [UNBROADCAST, REDUCE]:
        return None
    if requests[1].formula.mode:  # A reduction may skip elements of `grad`, and so of `grad_x`.
        return None
    dtypes = {grad.dtype, x.dtype, src.dtype}
    mixed = grad.dtype == torch.float32 and len(dtypes & {torch.float16, torch.bfloat16}) == 1
    fits = same_shape(x.shape, grad.shape) and grad.dtype in (x.dtype, src.dtype)
    if fits and len(dtypes) == 1 + mixed and _runs_on_kernels(grad) and grad.numel() > 0:
        return requests[1]._replace(operator=FUSED, backends=("kernel",))
    return None


def _runs_on_kernels(tensor: Tensor) -> bool:
    return tensor.is_cuda and why_no_kernels() is None
