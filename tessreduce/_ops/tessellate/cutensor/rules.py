"""Declines what cuTENSOR can't run, or runs more slowly than our kernels."""

import math

from tessreduce._core.errors import Declined
from tessreduce._core.layout import VECTOR_BYTES
from tessreduce._core.program import H200, Gpu
from tessreduce._core.variables import lcm

from ..problems import Reduce
from ..regions import regions
from ..tuning import Tuning


def check_supported(problem: Reduce, gpu: Gpu, tuning: Tuning) -> None:
    """Decline what cuTENSOR rejects or would get wrong, and for "auto" every small problem."""
    grad, out = problem.grad, problem.out
    if grad.dtype.kind == "integer":
        raise Declined("cuTENSOR has no integer reductions")
    if grad.dtype.is_half:
        raise Declined(f"cuTENSOR loses range and precision in long {grad.dtype} sums")
    if out.dtype != grad.dtype:
        raise Declined(f"cuTENSOR can't sum {grad.dtype} into {out.dtype}")
    if problem.weight:
        raise Declined("a cuTENSOR reduction takes no weight")
    if grad.size == 0:
        raise Declined("cuTENSOR rejects empty extents")
    stored = math.prod(extent for extent, stride in zip(grad.shape, grad.strides) if stride)
    if max(stored, out.size) > tuning.cutensor_max_elements:
        raise Declined("cuTENSOR would need too many calls for over 2^40 elements")
    if not problem.index_map.is_regular:
        for axis in problem.axes():
            if axis.mode != "wrap":
                raise Declined(f"mode {axis.mode!r} is not an einsum")
            if axis.stretch > 1:
                raise Declined(f"a stretch of {axis.stretch} with a partial block is not an einsum")
    if problem.backends == "auto":
        _check_size(problem, gpu, tuning, tuning.cutensor_lag_us)
    axes = problem.axes()
    if any(axis.stride < 0 or axis.small_stride < 0 for axis in axes):
        raise Declined("cuTENSOR rejects negative strides")
    count, most = math.prod(len(regions(axis)) for axis in axes), tuning.cutensor_max_regions
    if count > most:
        raise Declined(
            f"ragged edges and offsets cut this shape into {count} regions, more than {most}"
        )


def check_fast_enough(problem: Reduce, gpu: Gpu, tuning: Tuning) -> None:
    """Decline where cuTENSOR may be more than 10% behind our kernels.

    It streams two kinds of shape as fast as they do, once it has started: wide columns and a sum
    of everything, in aligned vectors. On others it can take several times as long.
    """
    inner, *outer = problem.axes()
    vector = VECTOR_BYTES // problem.grad.dtype.size
    is_aligned_and_dense = (
        inner.stride == 1
        and inner.extent % lcm(inner.period, vector) == 0
        and inner.shift == problem.grad.misalignment == 0
        and [(a.period, a.shift, a.stride) for a in outer]
        == [(a.extent, 0, inner.extent) for a in outer]
    )
    is_full_sum = inner.period == 1 and not outer
    is_wide = inner.period >= tuning.cutensor_min_column_period and inner.period % vector == 0
    is_tall = inner.tiles >= tuning.cutensor_min_column_tiles
    if not (is_aligned_and_dense and (is_full_sum or (is_wide and is_tall))):
        raise Declined("it can lag far behind the kernel on all but wide columns and full sums")
    if problem.out.size <= tuning.cutensor_few_outputs:
        _check_size(problem, gpu, tuning, tuning.cutensor_few_outputs_lag_us)


def _check_size(problem: Reduce, gpu: Gpu, tuning: Tuning, lag_us: float) -> None:
    """No GPU with slower memory has been measured, so none gets cuTENSOR sooner than an H200."""
    least = tuning.cutensor_min_read_to_lag * lag_us * max(gpu.bandwidth, H200.bandwidth)
    if problem.grad.nbytes < least:
        raise Declined(
            f"it is slower to start than the kernel, so it gets no input under {least / 1e6:.0f} MB"
        )
