"""Geometry for `_kernels/spread.cu`, which serves `forward`, `add` and `multiply`."""

import math
from enum import Enum
from itertools import pairwise

from ..._dtypes import DTYPES, DType, accumulator
from ..._layout import VECTOR_BYTES, reach
from ..._problem import Spread
from ..gpu import Gpu
from ..modes import Axes, Axis, axes_of, big_size, ceil_div, round_up, simplify, unit_axis
from .launch import (
    Access,
    Launch,
    Operand,
    Variant,
    compiled_rank,
    index_bits,
    span,
    tiling_struct,
)

_THREADS = 256
_UNROLL = 4
_MOST_WIDTH = 8
_MOST_STEPS = {Access.SAME: 8, Access.ALIGNED: 4, Access.STRIDED: 16}
"""For each way to load the source. A gather costs some 200 instructions to set up."""


class Operation(Enum):
    COPY = "copy"
    ADD = "add"
    MULTIPLY = "multiply"


class Motion(Enum):
    STAY = "stay"
    SLIDE = "slide"
    WRAP = "wrap"


def plan_spread(problem: Spread, gpu: Gpu) -> tuple[Launch, ...]:
    if problem.out.size == 0:
        return ()
    layouts = [problem.out, problem.x] if problem.x else [problem.out]
    big = [Operand(layout.dtype, layout.misalignment) for layout in layouts]
    src = Operand(problem.src.dtype, problem.src.misalignment)
    axes = simplify(axes_of(problem.tiling, problem.src, layouts), len(big))
    width = _width(axes, big[0])
    src_access = _src_access(axes, src, width)
    layers = _layers_per_step(axes, width, _MOST_STEPS[src_access], gpu)
    *inner, outer = axes
    size, slab = big_size(axes), layers * big_size(tuple(inner))
    padding = [unit_axis(len(big))] * (compiled_rank(len(axes)) - len(axes) if inner else 0)
    padded = (*inner, *padding, outer)

    x_end = reach([axis.extent for axis in axes], [axis.strides[-1] for axis in axes])[1] + 1
    geometry = (
        tiling_struct(padded),
        tuple(axis.strides for axis in padded),
        axes[0].strides[-1],
        x_end,
        size,
        slab,
        tuple(layers * stride for stride in outer.strides),
        layers % outer.period,
    )
    copies = problem.x is None
    settings = {
        "OPERATION": Operation(problem.operation),
        "Src": _bits(src.dtype) if copies else src.dtype,
        "Operand": _bits(src.dtype) if copies else big[-1].dtype,
        "Value": _bits(src.dtype) if copies else accumulator(big[0].dtype),
        "Out": _bits(src.dtype) if copies else big[0].dtype,
        "BIG_ARRAYS": len(big),
        "TILING_RANK": len(padded),
        "WIDTH": width,
        "WHOLE_VECTORS": size % width == 0,
        "UNROLL": _UNROLL,
        "SPREAD_THREADS": _THREADS,
        "X_ACCESS": Access.ALIGNED if copies else _x_access(axes, big[-1], width),
        "SRC_ACCESS": src_access,
        "MOTION": _motion(outer, layers, size % width == 0),
    }
    bits = index_bits(
        (size + _UNROLL * slab) // 2,
        *(span(axes, index) for index in range(len(big))),
        sum(max(abs(axis.small_stride), 1) * axis.period for axis in axes),
        size,
    )
    variant = Variant("spread", bits, tuple(settings.items()))
    grid = ceil_div(min(slab, size), width * _THREADS), 1
    detail = f"{ceil_div(size, slab)} steps of {width} elements"
    moved = problem.src.nbytes + sum(layout.nbytes for layout in layouts)
    return (Launch(variant, grid, _THREADS, 0, geometry, detail, moved),)


def _width(axes: Axes, out: Operand) -> int:
    """Full vectors, if each lies within a stretch where `out` and `x` step evenly."""
    width = min(VECTOR_BYTES // out.dtype.size, _MOST_WIDTH)
    even = _even_axes(axes)
    outer_strides = (axis.stride for axis in axes[even:])
    fits = even == len(axes) or big_size(axes[:even]) % width == 0
    return width if axes[0].stride == 1 and fits and out.is_aligned(width, *outer_strides) else 1


def _even_axes(axes: Axes) -> int:
    """How many inner axes run on from each other in every big array."""
    pairs = enumerate(pairwise(axes), 1)
    return next((count for count, (a, b) in pairs if not b.continues(a)), len(axes))


def _layers_per_step(axes: Axes, width: int, most_steps: int, gpu: Gpu) -> int:
    """How far a thread moves along the outermost axis from one step to the next."""
    outer, layer = axes[-1], big_size(axes[:-1])
    threads_wanted = gpu.multiprocessors * gpu.threads_per_multiprocessor // 2
    steps = min(max(big_size(axes) // width // threads_wanted, 1), most_steps)
    least = ceil_div(outer.extent, steps)
    whole_vectors = width // math.gcd(layer, width)
    whole_periods = math.lcm(whole_vectors, outer.period)  # The sources then stay in registers.
    return round_up(least, whole_periods if whole_periods <= 2 * least else whole_vectors)


def _motion(outer: Axis, layers: int, whole_vectors: bool) -> Motion:
    """A last vector that runs past the end would slide out of the source."""
    if layers % outer.period == 0 or layers >= outer.extent:
        return Motion.STAY
    slides = whole_vectors and outer.shift + outer.extent <= outer.period
    return Motion.SLIDE if slides else Motion.WRAP


def _x_access(axes: Axes, x: Operand, width: int) -> Access:
    stride = axes[0].strides[1]
    if width > 1 and stride != 1:
        return Access.STRIDED if stride else Access.SAME
    outer_strides = (axis.strides[1] for axis in axes[_even_axes(axes) :])
    if width == 1 or x.is_aligned(width, *outer_strides):
        return Access.ALIGNED
    return x.unaligned_access(width)


def _src_access(axes: Axes, src: Operand, width: int) -> Access:
    line, *outer = axes
    if width == 1 or (line.small_stride == 0 and (line.extent % width == 0 or not outer)):
        return Access.SAME
    whole = line.extent % width == line.period % width == line.shift % width == 0
    if whole and line.small_stride == 1 and src.is_aligned(width, *(a.small_stride for a in outer)):
        return Access.ALIGNED
    return Access.STRIDED


def _bits(dtype: DType) -> DType:
    """Copies need only the size, so dtypes share kernels."""
    return DTYPES.get(f"uint{8 * dtype.size}", dtype)
