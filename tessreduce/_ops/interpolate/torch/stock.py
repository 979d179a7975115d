"""Resizes of CPU tensors on PyTorch's own kernels, where those keep our promises."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.dtypes import FLOAT64, DType
from tessreduce._core.layout import memory_order
from tessreduce._core.program import Runner
from tessreduce._frameworks.torch.tensors import Tensors, empty, rounded

from .. import tuning
from ..array_api.eager import chunks
from ..problems import Resize
from ..taps import Resampling

_OPERATORS = {
    ("nearest", False): {1: "upsample_nearest1d", 2: "upsample_nearest2d", 3: "upsample_nearest3d"},
    ("nearest-exact", False): {rank: f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)},
    ("linear", False): {
        1: "upsample_linear1d",
        2: "upsample_bilinear2d",
        3: "upsample_trilinear3d",
    },
    ("linear", True): {2: "_upsample_bilinear2d_aa"},
    ("cubic", False): {2: "upsample_bicubic2d"},
    ("cubic", True): {2: "_upsample_bicubic2d_aa"},
    ("area", False): {2: "_adaptive_avg_pool2d", 3: "_adaptive_avg_pool3d"},
}
"""They are listed by the mode, by whether it antialiases, and by the number of axes."""


def lower(problem: Resize) -> Runner | None:
    """The tensors are viewed as a batch, channels and the resized axes."""
    x, out, filter = problem.x, problem.out, problem.filter
    name = _OPERATORS[filter.mode, filter.antialias].get(len(problem.axes))
    space = sorted(problem.axes)
    others = [axis for axis in range(-len(x.shape), 0) if axis not in space]
    is_wide_float = x.dtype.kind == "float" and not x.dtype.is_float8
    if not (x.device == "cpu" and is_wide_float and x.size and name and len(others) <= 2):
        return None
    if not (dtype := _faithful_dtype(problem)):
        return None
    operator, wide = _operator(name, problem, space), Tensors.native_dtype(dtype)
    order, lacking = [*others, *space], 2 - len(others)
    back = [order.index(axis) for axis in range(-len(order), 0)]

    def resized(tensor: Tensor) -> Tensor:
        images = operator(tensor.permute(order)[(None,) * lacking].to(wide))
        return images[(0,) * lacking].permute(back)

    def whole(x: Tensor, _: None) -> Tensor:
        result = resized(x)
        strides = zip(out.shape, out.strides, result.stride())
        if result.dtype == x.dtype and all(a == b for extent, a, b in strides if extent > 1):
            return result.new_empty(0).set_(result.untyped_storage(), 0, out.shape, out.strides)
        return empty(out).copy_(result)

    def widened(x: Tensor, _: None) -> Tensor:
        result, stored = empty(out), memory_order(out.shape, out.strides)
        for chunk in chunks(problem, stored):
            cuts = dict(zip(stored, chunk))
            index = tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))
            part = resized(x[index])
            result[index] = rounded(part, out.dtype) if dtype == FLOAT64 else part
        return result

    return whole if dtype == x.dtype else widened


def _faithful_dtype(problem: Resize) -> DType | None:
    """Return the dtype in which the kernels give our values, if there is one.

    They add all of an output's terms in sequence, and find positions in their tensors' precision.
    """
    axes, filter, limits = problem.resamplings.values(), problem.filter, tuning.TUNING
    terms = math.prod(axis.most_inputs(1, problem.is_adjoint) for axis in axes)
    if not axes or terms > limits.stock_max_terms or any(map(_ignores_its_factor, axes)):
        return None
    if filter.antialias and 1 in [samples for _, samples in problem.extents]:
        return None  # The kernels give wrong values for a result that is one column wide.
    dtype = problem.x.dtype if problem.only_copies else problem.accumulator
    inexact = [axis for axis in axes if not _has_exact_positions(axis)]
    if filter.is_nearest:  # Only these break ties as a GPU's kernels do.
        return dtype if not inexact or (filter.mode == "nearest" and dtype != FLOAT64) else None
    if dtype == FLOAT64 or all(axis.sources <= limits.stock_max_extent for axis in inexact):
        return dtype
    is_too_long_to_tile = sum(axis.sources + axis.samples for axis in axes) > limits.max_table_rows
    return FLOAT64 if is_too_long_to_tile else None


def _ignores_its_factor(axis: Resampling) -> bool:
    """The kernels have a shortcut for an extent that stays the same or doubles."""
    plain = Resampling.of(axis.sources, axis.samples, None, axis.filter)
    return axis != plain and axis.samples in (axis.sources, 2 * axis.sources)


def _has_exact_positions(axis: Resampling) -> bool:
    """A float32 holds each position exactly if the step has few binary places."""
    places = axis.step.as_integer_ratio()[1]
    return axis.filter.mode == "area" or 2 * places * max(axis.sources, axis.samples) <= 2**24


def _operator(name: str, problem: Resize, space: list[int]) -> Callable[[Tensor], Tensor]:
    filter, size = problem.filter, [problem.out.shape[axis] for axis in space]
    factors = dict(zip(problem.axes, problem.factors))
    options: list[Any] = [factors.get(a) if a in problem.resamplings else None for a in space]
    if not filter.is_nearest:
        options = [] if filter.mode == "area" else [filter.align_corners, *options]
    if not problem.is_adjoint:
        forward = getattr(torch.ops.aten, name).default
        return lambda x: forward(x, size, *options)
    backward = getattr(torch.ops.aten, f"{name}_backward").default

    def run(grad: Tensor) -> Any:
        shape = *grad.shape[:2], *size
        if filter.mode == "area":  # It wants the source, for its shape.
            return backward(grad, grad.new_empty(()).expand(shape))
        return backward(grad, grad.shape[2:], shape, *options)

    return run
