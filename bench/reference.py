"""Double-precision references, by index modulo: no method in common with any contender."""

import math
from typing import NamedTuple

import torch

from bench.cases import Shape
from bench.inputs import DEVIATION


class Expected(NamedTuple):
    values: torch.Tensor
    terms: int = 1  # summed for each value

    def error(self, result: torch.Tensor) -> float:
        """The largest error, over the largest value or the size of a typical sum if that is more.

        A lone sum that happens to cancel is thus not held to digits that it never had.
        """
        if result.shape != self.values.shape:
            raise ValueError(f"shape {tuple(result.shape)} should be {tuple(self.values.shape)}")
        scale = max(_largest(self.values), DEVIATION * math.sqrt(self.terms))
        return _largest(result.detach() - self.values) / scale


def _largest(x: torch.Tensor) -> float:
    """Returns the largest magnitude. Unlike `abs`, a norm makes no copy of `x`."""
    return torch.linalg.vector_norm(x, math.inf).item()


def widen(x: torch.Tensor) -> torch.Tensor:
    return x.detach().to(torch.complex128 if x.is_complex() else torch.float64)


def backward(grad: torch.Tensor, src: Shape) -> torch.Tensor:
    total = widen(grad)
    for axis, period in enumerate(src):
        if period == 1:
            total = total.sum(axis, keepdim=True)
        elif period != total.shape[axis]:
            target = torch.arange(total.shape[axis], device=total.device) % period
            shape = (*total.shape[:axis], period, *total.shape[axis + 1 :])
            total = total.new_zeros(shape).index_add_(axis, target, total)
    return total


def forward(src: torch.Tensor, dims: Shape) -> torch.Tensor:
    tiled = widen(src)
    for axis, extent in enumerate(dims):
        tiled = tiled.index_select(axis, torch.arange(extent, device=src.device) % src.shape[axis])
    return tiled
