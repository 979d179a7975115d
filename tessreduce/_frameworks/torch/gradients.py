"""Which operators give an operator's gradients. Autograd casts those to the operands' dtypes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tessreduce._core.arguments import TILING
from tessreduce._core.dtypes import FLOAT32
from tessreduce._core.layout import order_of, same_shape
from tessreduce._runtime.cuda import why_no_kernels

from .compat import is_known
from .operators import (
    AFFINE,
    AFFINE_GRADIENTS,
    EXPAND,
    EXPAND_ADD,
    MULTIPLY_GRADIENTS,
    REDUCE,
    UNBROADCAST,
    Request,
)
from .tensors import Tensors

_GIVING = {operator.result: operator for operator in (REDUCE, EXPAND, UNBROADCAST)}
_GRAD_ALONE: tuple[Any, ...] = 2, None


class GradientCall(NamedTuple):
    request: Request | None
    """None if the incoming gradient itself will do."""
    operands: tuple[Any, ...] = ()
    """Indices into the first two operands, which are conjugated, and the incoming gradient."""

    def pick(self, tensors: Sequence[Any]) -> list[Any]:
        return [None if index is None else tensors[index] for index in self.operands]


def is_product(request: Request, layouts: Sequence[Any]) -> bool:
    """Whether each of the first two operands is needed for the other's gradient."""
    return request.operator is not EXPAND_ADD and all(layouts[:2])


def gradient_calls(
    request: Request, layouts: Sequence[Any], needed: Sequence[bool]
) -> list[GradientCall | None]:
    """The operator call that gives each operand's gradient, or None if that is not needed."""
    roles, result = request.operator.operands, request.operator.result
    big = request.shape if result == "big" else layouts[0].shape
    has_factors = is_product(request, layouts)

    def call_for(role: Any, layout: Any) -> GradientCall:
        shape, dtype = layout.shape, layout.dtype
        if dtype.is_float8:  # Autograd rounds it.
            dtype = FLOAT32
        keeps_order = request.operator is AFFINE or (role, result) == ("weight", "big")
        order = request.order if not has_factors else order_of(layout) if keeps_order else ()
        if role == "bias" or (role == "weight" and request.operator is EXPAND_ADD):
            formula = request.formula if role == "bias" else TILING
            if same_shape(shape, big) and not any(formula):
                return GradientCall(None)
            operator, operands = REDUCE, _GRAD_ALONE
        else:
            operator, formula = _GIVING[role], request.formula
            operands = tuple(map((*roles[:2], result).index, operator.operands))
        own = Request(operator, shape, dtype, formula, order, decomposes=request.decomposes)
        return GradientCall(own, operands)

    return [call_for(*each) if wanted else None for *each, wanted in zip(roles, layouts, needed)]


def fused(calls: Sequence[GradientCall | None], grad: Tensor, *factors: Any) -> Request | None:
    """One call on `grad`, `x` and `src` in place of the first two or three, if there is one."""
    for_x, for_src, for_bias, *_ = *[call and call.request for call in calls], None
    if not (for_x and for_src and (for_x.operator, for_src.operator) == (UNBROADCAST, REDUCE)):
        return None
    # In another mode a reduction may skip elements of `grad`, and so of `grad_x`.
    if (
        for_src.formula.mode
        or for_src.decomposes
        or any(factor.element_size() == 1 for factor in factors)
        or not _runs_on_kernels(grad)
        or not is_known(grad.numel() > 0)
    ):
        return None
    if for_bias and not any(for_bias.formula):
        return for_bias._replace(operator=AFFINE_GRADIENTS, backends=("kernel",))
    return for_src._replace(operator=MULTIPLY_GRADIENTS, backends=("kernel",))


def _runs_on_kernels(tensor: Tensor) -> bool:
    return tensor.is_cuda and not (Tensors.is_rocm or why_no_kernels(tensor.get_device()))
