"""Adaptive average pooling, which is also the mode "area" of `F.interpolate`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tessreduce import _api
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.tensors import is_recorded

from .. import tuning
from .formats import in_format, set_gradient_format, suggested_format
from .rule import Plan, Rule, autocast, check_dtype, require, saving_input


@dataclass(frozen=True)
class Pool(Rule):
    rank: int
    """It pools so many axes, after the channels and perhaps a batch."""

    name, is_unrepeatable = "adaptive_avg_pool", True

    def worth(self, input: Tensor, output_size: Any) -> Any:
        is_one_number = not isinstance(output_size, (tuple, list))
        outputs = output_size if is_one_number else math.prod(output_size)
        if type(outputs) is int and outputs == 1:
            return "global pooling is a mean, which is fast and repeatable"
        return input.numel() / tuning.TUNING.least_pooled

    def beats_inductor(self, input: Tensor, output_size: Any) -> bool:
        return is_recorded(input)

    def plan(self, input: Tensor, output_size: Any) -> Plan:
        require(input.ndim - self.rank in (1, 2) and 0 not in input.shape[-self.rank - 1 :])
        check_dtype(input)
        operator, axes = f"adaptive_avg_pool{max(self.rank, 2)}d", (*range(-self.rank, 0),)

        def run() -> Tensor:
            x = autocast(input, operator)
            if self.rank > 1:
                return _pool(x, output_size, axes)
            return _pool(x.unsqueeze(-2), output_size, axes).squeeze(-2)  # So does PyTorch.

        return run, f"_{operator}"


def _pool(x: Tensor, size: Any, axes: tuple[int, ...]) -> Tensor:
    """Only a batch of images stays channels-last, and its gradient follows it."""
    is_of_images = x.ndim == 4 and len(axes) <= 2
    format = suggested_format(x) if is_of_images else torch.contiguous_format
    source = saving_input(x).contiguous(memory_format=format)
    result = _api.interpolate(source, size, mode="area", axes=axes)
    # On a GPU, a gradient that is in both formats has the strides of C order.
    is_in_both = x.is_cuda and compat.is_eager() and source.is_contiguous()
    gradient_format = torch.contiguous_format if is_in_both else format
    return in_format(set_gradient_format(result, lambda grad: gradient_format), format)
