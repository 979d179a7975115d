"""A resize in PyTorch's own operations, for ONNX. Its extents may be symbolic.

ONNX's own Resize has neither an adjoint nor area, and finds its positions in float32.
"""

import math
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from tessreduce._frameworks.torch.sizes import Size
from tessreduce._frameworks.torch.tensors import Tensors

from ..problems import Resize
from ..taps import Filter, Resampling


def run(problem: Resize, x: Tensor) -> Tensor:
    values = x if problem.only_copies else x.to(Tensors.native_dtype(problem.accumulator))
    filter, pairs = problem.filter, problem.extents
    extents: list[Any] = [
        [x.new_full((), each, dtype=torch.float64) for each in pair] for pair in pairs
    ]
    factors: list[Any] = [_exactly(each, x) for each in problem.factors] or [None] * len(pairs)
    if problem.factors and not filter.antialias:  # A call that changes no extent is a copy.
        is_copy = torch.stack([n == m for n, m in extents]).all()
        factors = [torch.where(is_copy, 1, factor) for factor in factors]
    for axis, (sources, samples), own, factor in zip(problem.axes, pairs, extents, factors):
        resampling = Resampling.of(own[0], own[1], factor, filter, lambda t: t.float().double())
        places = torch.arange(_most_taps(sources, samples, filter), device=x.device)
        taps, weights = resampling.rows(xp, torch.arange(samples, device=x.device)[:, None], places)
        rows = values.movedim(axis, -1)
        if problem.only_copies:
            rows = rows[..., taps[:, 0]]
        elif problem.is_adjoint:
            terms = _weighted(rows[..., None], weights).flatten(-2)
            zeros = terms.new_zeros((*rows.shape[:-1], sources))
            rows = zeros.scatter_add(-1, taps.flatten().expand_as(terms), terms)
        else:
            rows = _weighted(rows[..., taps], weights).sum(-1)
        values = rows.movedim(-1, axis)
    return values.to(Tensors.native_dtype(problem.out.dtype))


def _exactly(number: float, like: Tensor) -> Tensor:
    """The exporter rounds a Python float to float32, and loses a tensor that is made from one."""
    fraction, exponent = math.frexp(number)
    digits = like.new_full((), int(fraction * 2**53), dtype=torch.int64)
    return digits.double() * math.ldexp(1, exponent - 53)


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return torch.where(weights != 0, values * weights.to(values.dtype), 0)


def _most_taps(sources: int, samples: int, filter: Filter) -> int:
    """This bound needs only integers, as a symbolic float would make the export guard."""
    if not (filter.antialias or filter.mode == "area"):
        return 1 if filter.is_nearest else 2 * filter.radius
    step: int = sources // Size.maximum(samples - filter.align_corners, 1) + 1
    return (2 * filter.radius * step if filter.antialias else step) + 1
