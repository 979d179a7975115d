"""The launch of `expand.cu`, which serves every function but `backward`."""

import math
from typing import Any

from ...._core.axes import Axes, axes_of, big_size, simplify, unit_axis
from ...._core.axis import Axis
from ...._core.dtypes import DTYPES, accumulator
from ...._core.layout import VECTOR_BYTES, ceil_div, power_of_two, round_up
from ...._core.problem import Expand
from ...._core.program import Gpu
from ..launch import Launch, Variant
from ..params import Struct
from .indices import (
    compiled_rank,
    end_of,
    index_bits,
    index_map_constants,
    index_map_struct,
    map_span,
    small_span,
    span,
)
from .vectors import Access, Operand

_THREADS = 256
_UNROLL = 4
_MOST_WIDTH = 8
_MOST_STEPS, _MOST_GATHERED_STEPS = 4, 8
"""Of one thread. Twice as many cost up to 18%. A gather takes some 200 instructions to set up."""

_MOST_COPIES_TO_STREAM = 20
"""A source with fewer comes from memory, not a cache. Loading it in turn costs pads up to 30%."""


def launch(problem: Expand, gpu: Gpu) -> Launch:
    layouts = [problem.out, problem.x] if problem.x else [problem.out]
    out, x, src = (Operand.of(each) for each in (problem.out, layouts[-1], problem.src))
    axes = simplify(axes_of(problem.index_map, problem.src, *layouts), len(layouts))
    inner, outer = axes[:-1], axes[-1]
    # So many inner axes run on from each other in every big array. A vector must lie within them.
    even = next((n for n in range(1, len(axes)) if not axes[n].continues(axes[n - 1])), len(axes))
    width = _width(axes, even, out)
    src_access = _src_access(axes, src, width)
    streams = not problem.x and problem.src.size * _MOST_COPIES_TO_STREAM > big_size(axes)
    gathers, is_block = src_access is Access.STRIDED, axes[0].is_regular and axes[0].period == 1
    most_steps = _MOST_GATHERED_STEPS if gathers and not streams else _MOST_STEPS
    layers = _layers_per_step(axes, width, most_steps, gpu)
    size, slab = big_size(axes), layers * big_size(inner)
    padding = [unit_axis(len(layouts))] * (compiled_rank(len(axes)) - len(axes) if inner else 0)
    padded = (*inner, *padding, outer)

    dtypes = {"Src": src.dtype, "XType": x.dtype, "Value": accumulator(out.dtype)}
    dtypes["Out"] = out.dtype
    if not problem.x:  # A copy needs only the size, so dtypes share kernels.
        dtypes = dict.fromkeys(dtypes, DTYPES.get(f"uint{8 * src.dtype.size}", src.dtype))
    constants = dtypes | {
        "OPERATION": f"Operation::{problem.operation}",
        "BIG_ARRAYS": len(layouts),
        **index_map_constants(padded),
        "HAS_ZEROS": any(axis.mode == "constant" for axis in axes),
        "LONG_ROWS": gathers and axes[0].extent >= width,
        "STREAMS_SRC": streams,
        "SRC_SHARERS": math.gcd(axes[0].extent, width) if gathers and is_block else 1,
        "STRETCHES": any(axis.stretch > 1 for axis in axes),
        "WIDTH": width,
        "WHOLE_VECTORS": size % width == 0,
        "UNROLL": _UNROLL,
        "THREADS": _THREADS,
        "X_ACCESS": x.access(width, *[axis.strides[-1] for axis in (axes[0], *axes[even:])]),
        "SRC_ACCESS": src_access,
        "MOTION": _motion(outer, layers, size % width == 0),
    }
    bits = index_bits(
        (size + _UNROLL * slab) // 2,
        *[span(axes, index) for index in range(len(layouts))],
        small_span(axes),
        map_span(axes),
        size,
    )
    constants["BLOCKS"] = _resident_blocks(constants, bits)
    return Launch(
        Variant("expand", bits, tuple(constants.items())),
        grid=(ceil_div(min(slab, size), width * _THREADS), 1),
        threads=_THREADS,
        arrays={"src": "src", "out": "out", "x": "x" if problem.x else None},
        params=Struct(
            index_map=index_map_struct(padded),
            strides=[axis.strides for axis in padded],
            x_stride=axes[0].strides[-1],
            x_end=end_of(axes, -1),
            size=size,
            slab=slab,
            slab_strides=[layers * stride for stride in outer.strides],
            phase_step=layers % outer.period if outer.is_regular else layers,
        ),
        bytes_read=problem.src.nbytes + (problem.x.nbytes if problem.x else 0),
        bytes_written=problem.out.nbytes,
    )


def _resident_blocks(constants: dict[str, Any], bits: int) -> int:
    """A fourth on each multiprocessor saves up to 14%, where 64 registers do with no spills."""
    is_simple = (
        constants["MOTION"] in ("Motion::stay", "Motion::slide") and not constants["HAS_ZEROS"]
    )
    is_narrow = bits == 32 and constants["MAP_RANK"] <= 4 and constants["Out"].size <= 4
    return 4 if is_simple and is_narrow else 3


def _width(axes: Axes, even: int, out: Operand) -> int:
    width = min(VECTOR_BYTES // out.dtype.size, _MOST_WIDTH)
    fits = axes[0].stride == 1 and (even == len(axes) or big_size(axes[:even]) % width == 0)
    return width if fits and out.is_aligned(width, *[axis.stride for axis in axes[even:]]) else 1


def _layers_per_step(axes: Axes, width: int, most_steps: int, gpu: Gpu) -> int:
    """How far a thread moves along the outermost axis from one step to the next."""
    outer, layer = axes[-1], big_size(axes[:-1])
    threads_wanted = gpu.threads // 2
    steps = min(power_of_two(1.4 * big_size(axes) / width / threads_wanted), most_steps)
    least = ceil_div(outer.extent, steps)
    whole_vectors = width // math.gcd(layer, width)
    if not outer.is_regular:
        return round_up(least, whole_vectors)
    whole_periods = math.lcm(whole_vectors, outer.period)  # The sources then stay in registers.
    return round_up(least, whole_periods if whole_periods <= 2 * least else whole_vectors)


def _motion(outer: Axis, layers: int, whole_vectors: bool) -> str:
    """How a thread's sources move between steps. A cut last vector would slide out of them."""
    if layers >= outer.extent or (outer.is_regular and layers % outer.period == 0):
        return "Motion::stay"
    if not outer.is_regular:
        return "Motion::remap"
    slides = whole_vectors and outer.shift + outer.extent <= outer.period
    return "Motion::slide" if slides else "Motion::wrap"


def _src_access(axes: Axes, src: Operand, width: int) -> Access:
    inner, *outer = axes
    in_one_row = inner.extent % width == 0 or not outer
    is_constant = inner.small_stride == 0 and inner.mode != "constant"
    in_one_block = inner.stretch % width == inner.shift % width == 0
    if width == 1 or (in_one_row and (is_constant or in_one_block)):
        return Access.SAME
    whole = inner.extent % width == inner.period % width == inner.shift % width == 0
    whole = whole and inner.stretch == 1 and inner.mode in ("wrap", "constant")
    aligned = inner.small_stride == 1 and src.is_aligned(width, *[a.small_stride for a in outer])
    return Access.ALIGNED if whole and aligned else Access.STRIDED
