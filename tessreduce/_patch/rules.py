"""ATen's arguments as problems of ours, with the results in the layouts that stock kernels give.

A rule takes an operator's arguments, with layouts for tensors and tuples for lists. It gives None
for all that we leave to the stock kernel, which includes every call that is to raise an error.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from tessreduce._core.layout import Layout, Shape, pad_rank
from tessreduce._frameworks.torch import compat
from tessreduce._ops.tessellate.axis import Mode
from tessreduce._ops.tessellate.functions import copy_problem
from tessreduce._ops.tessellate.index_map import upsamples_exactly
from tessreduce._ops.tessellate.line_up import map_for_operator
from tessreduce._ops.tessellate.options import TILING, Formula
from tessreduce._ops.tessellate.problems import Expand, Reduce

Rule = Callable[..., Expand | Reduce | None]


def of_length(length: int, rule: Rule) -> Rule:
    """Limit a rule to so many widths or sizes, which are its first tuple that is no layout."""

    def checked(*arguments: Any) -> Expand | Reduce | None:
        given = next(each for each in arguments if type(each) is tuple)
        return rule(*arguments) if len(given) == length else None

    return checked


def pad(mode: Mode, x: Layout, padding: Shape) -> Expand | None:
    """`padding` has the widths before and after the last axis first. Negative ones crop."""
    count = len(padding) // 2
    kept, padded = x.shape[:-count], x.shape[-count:]
    if len(padding) not in (2, 4, 6) or len(kept) not in (1, 2) or 0 in (kept[-1], *padded):
        return None
    befores, afters = padding[-2::-2], padding[::-2]
    if x.dtype.kind not in ("float", "complex") or not all(
        _can_pad(mode, *each) for each in zip(padded, befores, afters)
    ):
        return None
    dims = *kept, *map(sum, zip(padded, befores, afters))
    problem = _copy(x, dims, Formula(tuple(-before for before in befores), (mode,) * count))
    # Only the CPU's kernels keep channels-last.
    keeps_format = not x.on_cuda and mode != "wrap"
    return problem._replace(out=_in_format_of(x, dims)) if keeps_format else problem


def _can_pad(mode: Mode, extent: int, before: int, after: int) -> bool:
    """The margins must copy only what a crop leaves, and no more than stock kernels allow."""
    left = extent + min(before, 0) + min(after, 0)
    if mode == "wrap":
        return left == extent >= max(before, after)
    return left > 0 and (mode == "edge" or left > max(before, after))


def pad_gradient(mode: Mode, grad: Layout, x: Layout, padding: Shape) -> Reduce | None:
    problem = pad(mode, x, padding)
    return problem and _gradient(problem, grad, like=problem.out)


def deterministic_replicate(x: Layout, padding: Shape) -> Expand | None:
    problem = pad("edge", x, padding)
    if problem and _indexing_keeps_channels_last(x.device):
        return problem._replace(out=_in_format_of(x, problem.out.shape))
    return problem


@cache
def _indexing_keeps_channels_last(device: str) -> bool:
    """On a GPU, PyTorch 2.11's indexing keeps that format and 2.13's does not."""
    by_indexing = inspect.unwrap(getattr(compat.decompositions(), compat.DETERMINISTIC_REPLICATE))
    image = torch.empty((2, 2, 2, 2), device=device, memory_format=torch.channels_last)
    return not by_indexing(image, (1, 1, 1, 1)).is_contiguous()


def upsample(x: Layout, sizes: Shape, *scales: float | None) -> Expand | None:
    """Take nearest upsampling by whole factors. A scale that is given must be the factor too."""
    if len(x.shape) != len(sizes) + 2 or x.size == 0 or x.dtype.kind != "float":
        return None
    factors = tuple(size // extent for size, extent in zip(sizes, x.shape[2:]))
    dims = *x.shape[:2], *(extent * factor for extent, factor in zip(x.shape[2:], factors))
    if dims[2:] != sizes or min(factors) < 1:
        return None
    if any(scale not in (None, factor) for scale, factor in zip(scales, factors)):
        return None
    if not all(map(upsamples_exactly, x.shape[2:], factors)):
        return None
    return _copy(x, dims, Formula(stretch=factors))._replace(out=_in_format_of(x, dims))


def upsample_gradient(
    grad: Layout, sizes: Shape, shape: Shape, *scales: float | None
) -> Reduce | None:
    problem = upsample(Layout.dense(shape, grad.dtype, grad.device), sizes, *scales)
    keeps_format = len(sizes) == 2  # In three dimensions only the forward pass does.
    return problem and _gradient(problem, grad, like=grad if keeps_format else problem.src)


def repeat(x: Layout, repeats: Shape) -> Expand | None:
    if len(repeats) < len(x.shape) or math.prod(repeats) < 2 or min(repeats) < 1:
        return None
    return _copy(x, tuple(a * b for a, b in zip(pad_rank(x.shape, len(repeats)), repeats)), TILING)


def repeat_interleave(
    x: Layout, repeats: int, dim: int | None = None, output_size: int | None = None
) -> Expand | None:
    """With no `dim` it repeats along the last axis, and the caller flattens."""
    rank = len(x.shape)
    if repeats < 2 or not -rank <= (axis := -1 if dim is None else dim) < rank:
        return None
    if output_size not in (None, repeats * (x.size if dim is None else x.shape[axis])):
        return None
    counts = tuple(repeats if each == axis % rank else 1 for each in range(rank))
    return _copy(x, tuple(a * b for a, b in zip(x.shape, counts)), Formula(stretch=counts))


def _copy(x: Layout, dims: Shape, formula: Formula) -> Expand:
    return copy_problem(map_for_operator(dims, x.shape, formula), x)


def _gradient(problem: Expand, grad: Layout, like: Layout) -> Reduce | None:
    """Return the adjoint of a copy, in the memory format of `like`."""
    big = problem.out
    if (grad.shape, grad.dtype, grad.device) != (big.shape, big.dtype, big.device):
        return None
    return Reduce(problem.index_map, grad, None, _in_format_of(like, problem.src.shape))


def _in_format_of(like: Layout, shape: Shape) -> Layout:
    """Describe a new array: channels-last if PyTorch takes `like` to be, and else in C order."""
    tensor = torch.empty_strided(like.shape, like.strides, device="meta")
    is_channels_last = compat.suggest_memory_format(tensor) != torch.contiguous_format
    order = (0, *range(2, len(shape)), 1) if is_channels_last else None
    return Layout.dense(shape, like.dtype, like.device, order)
