"""Gives results and gradients the strides that stock kernels give theirs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.layout import dense_strides
from tessreduce._frameworks.torch import compat

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def suggested_format(x: Tensor) -> torch.memory_format:
    """Return channels-last if ATen takes the strides to be so, whether or not they leave gaps."""
    shape, strides = x.shape, x.stride()
    if len(shape) not in _CHANNELS_LAST or not 0 < strides[1] <= strides[-1]:
        return torch.contiguous_format
    covered = strides[1]
    for axis in _outwards(len(shape)):
        is_ambiguous = axis == 0 and covered == strides[1]
        if strides[axis] < covered or shape[axis] == 0 or is_ambiguous:
            return torch.contiguous_format
        covered = strides[axis] * shape[axis]
    return _CHANNELS_LAST[len(shape)]


def _outwards(rank: int) -> tuple[int, ...]:
    """Return the axes of a channels-last tensor, from the innermost."""
    return 1, *range(rank - 1, 1, -1), 0


def in_format(result: Tensor, format: torch.memory_format) -> Tensor:
    """Return a new tensor with that format's strides, even on its axes of one element."""
    result = result.contiguous(memory_format=format)
    if compat.is_eager() and 1 in (shape := result.shape):
        order = None if format == torch.contiguous_format else _outwards(len(shape))[::-1]
        if (strides := dense_strides(shape, order)) != result.stride():
            with torch.no_grad():
                result.as_strided_(shape, strides)
    return result


def set_gradient_format(result: Tensor, format_for: Callable[[Tensor], Any]) -> Tensor:
    """`result` comes straight from our call, and `format_for` takes its incoming gradient."""

    def lay_out(gradients: tuple[Any, ...], incoming: tuple[Any, ...]) -> Any:
        (gradient,), (grad,) = gradients, incoming
        if gradient is not None and grad.layout is torch.strided:
            return None if compat.is_batched(grad) else (in_format(gradient, format_for(grad)),)

    if result.grad_fn and compat.is_eager():
        result.grad_fn.register_hook(lay_out)
    return result
