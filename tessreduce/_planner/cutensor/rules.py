"""What cuTENSOR declines, and where it is slower than the kernel."""

import math

from ..._layout import VECTOR_BYTES
from ..._problem import Fold
from ..gpu import Gpu
from ..modes import fold_axes
from .boxes import box_count
from .real import as_real

_MOST_BOXES = 8

_HEAD_START_ON_COLUMNS, _HEAD_START_ON_FULL_SUMS = 5.0, 10.0
"""Microseconds that the kernel gains whatever the size, on an H200."""


def why_declined(problem: Fold) -> str | None:
    """What cuTENSOR rejects or would get wrong."""
    grad, out = problem.grad, problem.out
    if grad.dtype.kind == "integer":
        return "cuTENSOR has no integer reductions"
    if grad.dtype.is_half:
        return f"cuTENSOR loses range and precision in long {grad.dtype} sums"
    if out.dtype != grad.dtype:
        return f"cuTENSOR can't sum {grad.dtype} into {out.dtype}"
    if problem.weight:
        return "a cuTENSOR reduction takes no weight"
    if grad.size == 0:
        return "cuTENSOR rejects empty extents"
    axes = fold_axes(problem)
    if any(axis.stride < 0 or axis.small_stride < 0 for axis in axes):
        return "cuTENSOR rejects negative strides"
    if (boxes := box_count(axes)) > _MOST_BOXES:
        return (
            f"ragged edges and offsets cut this shape into {boxes} boxes, more than {_MOST_BOXES}"
        )
    return None


def why_slower(problem: Fold, gpu: Gpu) -> str | None:
    """Where cuTENSOR is more than 10% behind the kernel, by the figures of `bench/`.

    It streams two kinds of shape as fast as the kernel does, once it has started: wide columns and
    a sum of everything, in aligned vectors. On others it can take several times as long.
    """
    problem = as_real(problem)
    line, *outer = fold_axes(problem)
    vector = VECTOR_BYTES // problem.grad.dtype.size
    regular = (
        line.stride == 1
        and line.extent % math.lcm(line.period, vector) == 0
        and line.shift == problem.grad.misalignment == 0
        and [(a.period, a.shift, a.stride) for a in outer]
        == [(a.extent, 0, line.extent) for a in outer]
    )
    if regular and line.period >= 1024 and line.period % vector == 0 and line.tiles >= 64:
        head_start = _HEAD_START_ON_COLUMNS
    elif regular and line.period == 1 and not outer:
        head_start = _HEAD_START_ON_FULL_SUMS
    else:
        return "more than 10% slower than the kernel on all but wide columns and full sums"
    least_bytes = 10 * head_start * gpu.bandwidth
    if problem.grad.nbytes < least_bytes:
        return (
            f"more than 10% slower than the kernel on this shape below {least_bytes / 1e6:.0f} MB"
        )
    return None
