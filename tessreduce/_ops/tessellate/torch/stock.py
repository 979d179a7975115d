"""Pads and upsamplings of CPU tensors on PyTorch's own kernels, where those keep our promises.

They write each element once. Slices of a region at a time take 2 to 4 times as long.
"""

import math
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.layout import Layout, Shape, dense_strides, memory_order
from tessreduce._core.op import Problem
from tessreduce._core.program import Runner

from .. import tuning
from ..axis import Axis
from ..index_map import upsamples_exactly
from ..problems import Expand, Reduce

_PADS = {"reflect": "reflection_pad", "edge": "replication_pad"}


def small_add(problem: Problem) -> Runner | None:
    """Return `torch.add` for a small broadcast, where it keeps our promises and memory order."""
    if not (isinstance(problem, Expand) and problem.operation == "add" and problem.x):
        return None
    x, out = problem.x, problem.out
    is_known = type(out.size * problem.src.size) is int
    if not (is_known and 0 < out.nbytes <= tuning.TUNING.stock_add_max_bytes):
        return None
    sums_widely = out.on_cuda or not out.dtype.is_half
    fits = _has_strides(x, out.strides) and x.dtype == problem.src.dtype == out.dtype
    return torch.add if fits and sums_widely and problem.index_map.only_broadcasts else None


def lower(problem: Problem) -> Runner | None:
    """In memory order, the axes must be a batch, up to three that change, and channels."""
    if isinstance(problem, Expand) and not problem.x:
        big, small = problem.out, problem.src
    elif isinstance(problem, Reduce) and problem.backends == "auto":
        big, small = problem.grad, problem.out
        if problem.weight or problem.accumulate or big.dtype.is_half:
            return None
    else:
        return None
    is_wide_float = big.dtype.kind == "float" and not big.dtype.is_float8
    if big.device != "cpu" or big.dtype != small.dtype or not is_wide_float:
        return None
    index_map, order = problem.index_map, memory_order(big.shape, big.strides)
    if index_map.is_regular or small.shape != index_map.periods or not big.size * small.size:
        return None
    if not all(_has_strides(each, dense_strides(each.shape, order)) for each in (big, small)):
        return None
    axes = [*dropwhile(_is_kept, map(index_map.axes().__getitem__, order))]
    space = [*dropwhile(_is_kept, axes[::-1])][::-1]
    channels = math.prod(axis.extent for axis in axes[len(space) :])
    if channels > 1 and len(space) == 1:  # Only images and volumes can be channels-last.
        space.insert(0, Axis(1, 1, 0))
    terms, limits = math.prod(axis.terms for axis in space), tuning.TUNING
    is_slow = channels < limits.stock_min_channels
    if isinstance(problem, Reduce) and (is_slow or terms > limits.stock_max_terms):
        return None
    found = len(space) <= 3 and (_pad(space) or _upsampling(space))
    return _runner(problem, *found, order, space, channels) if found else None


def _has_strides(layout: Layout, strides: Shape) -> bool:
    axes = zip(layout.shape, layout.strides, strides)
    return layout.strides == strides or all(a == b for extent, a, b in axes if extent > 1)


def _is_kept(axis: Axis) -> bool:
    return axis.is_regular and axis.extent == axis.period and not axis.shift


def _pad(space: list[Axis]) -> tuple[str, Shape] | None:
    """Return the name of PyTorch's pad, less its dimensions, and its widths."""
    mode, *others = {axis.mode for axis in space if not _is_kept(axis)}
    is_row = len(space) == 1  # Slices are then 3 times as fast.
    if others or mode not in _PADS or is_row or any(axis.stretch > 1 for axis in space):
        return None
    widths: Shape = ()
    for axis in space[::-1]:
        before = -axis.shift % axis.cycle if axis.mode == "reflect" else -axis.shift
        pair = before, axis.extent - axis.period - before
        if min(pair) < 0 or (mode == "reflect" and max(pair) >= axis.period):
            return None
        widths += pair
    return _PADS[mode], widths


def _upsampling(space: list[Axis]) -> tuple[str, Shape] | None:
    """Return the name of PyTorch's upsampling, less its dimensions, and its sizes."""
    is_whole = all(not a.shift and a.extent == a.period * a.stretch for a in space)
    if is_whole and all(upsamples_exactly(axis.period, axis.stretch) for axis in space):
        return "upsample_nearest", tuple(axis.extent for axis in space)
    return None


def _runner(
    problem: Problem, name: str, sizes: Shape, order: list[int], space: list[Axis], channels: int
) -> Runner:
    """The operators' `out` forms are used, as neither autocast nor a patch applies to those."""
    layout, name = problem.out, f"{name}{len(space)}d"
    extents, periods = [axis.extent for axis in space], [axis.period for axis in space]

    def as_images(tensor: Tensor, shape: list[int]) -> Tensor:
        stored = tensor.permute(order)
        if channels == 1:
            return stored.reshape(1, -1, *shape)
        return stored.reshape(-1, *shape, channels).movedim(-1, 1)

    def expand(x: None, src: Tensor) -> Any:
        images = as_images(src, periods)
        return getattr(torch.ops.aten, name).out(images, sizes, out=src.new_empty(0))

    def reduce(grad: Tensor, weight: None) -> Any:
        grad = as_images(grad, extents)
        shape = *grad.shape[:2], *periods
        if name.startswith("upsample"):
            arguments: Any = sizes, shape
        else:  # It wants the source, for its shape and its memory format.
            source = grad.new_empty_strided(layout.shape, layout.strides)
            arguments = as_images(source, periods), sizes
        operator = getattr(torch.ops.aten, f"{name}_backward").grad_input
        return operator(grad, *arguments, grad_input=grad.new_empty(0))

    def run(first: Any, second: Any, out: Tensor | None) -> Tensor:
        images = (expand if isinstance(problem, Expand) else reduce)(first, second)
        memory = (images if channels == 1 else images.movedim(1, -1)).contiguous().untyped_storage()
        result: Tensor = images.new_empty(0).set_(memory, 0, layout.shape, layout.strides)
        return result if out is None else out.copy_(result)

    return run
