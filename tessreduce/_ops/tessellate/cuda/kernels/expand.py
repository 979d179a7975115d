"""Describes a launch of `expand.cu`, which serves every function but `backward`."""

from typing import Any, NamedTuple

from tessreduce._core.layout import VECTOR_BYTES, ceil_div, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import gcd, lcm
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access, Operand

from ...axes import Axes, axes_of, big_size, simplify, unit_axis
from ...axis import Axis
from ...problems import Expand
from ...tuning import Tuning
from . import indices, operation

_GATHERS = Access.STRIDED, Access.ENDS


class Reading(NamedTuple):  # `types.cuh` describes the fields.
    access: Access
    motion: str
    repeats: int
    has_long_rows: bool
    streams: bool


_UNREAD = Reading(Access.SAME, "Motion::slide", 1, False, False)  # An absent bias loads nothing.


def launch(problem: Expand, gpu: Gpu, tuning: Tuning) -> Launch:
    layouts = [problem.out, problem.x] if problem.x else [problem.out]
    out, x, sources = Operand.of(problem.out), Operand.of(layouts[-1]), problem.sources
    each_axes = [simplify(axes_of(*source, *layouts), len(layouts)) for source in sources]
    axes, size = each_axes[0], problem.out.size
    # The first `dense` axes are contiguous in every big array. A vector must lie within them.
    dense = next((n for n in range(1, len(axes)) if not axes[n].continues(axes[n - 1])), len(axes))
    widest = max([dtype.size for dtype in (out.dtype, *problem.dtypes)])
    width = _width(axes, dense, out, widest, tuning)
    accesses = [_access(own, Operand.of(s.layout), width) for own, s in zip(each_axes, sources)]
    is_cached = [each.layout.size * tuning.cached_source_copies <= size for each in sources]
    gathers = any(access in _GATHERS and own for access, own in zip(accesses, is_cached))
    # Loading one step at a time costs up to 30% for an uncached source, and 34% beside an `x`.
    streams = [problem.x is not None or not own for own in is_cached]
    slab = _slab(each_axes, width, _steps(problem, axes, width, gathers, gpu, tuning))
    layers = [slab // big_size(own[:-1]) for own in each_axes]
    rank = indices.compiled_rank(most) if (most := max(map(len, each_axes))) > 1 else 1
    unit = unit_axis(len(layouts))
    padded = [(*own[:-1], *[unit] * (rank - len(own)), own[-1]) for own in each_axes]
    readings = [_reading(*each, width) for each in zip(padded, accesses, layers, streams)]

    constants: dict[str, Any] = operation.constants(problem, padded) | {
        "BIG_ARRAYS": len(layouts),
        "WIDTH": width,
        "WHOLE_VECTORS": size % width == 0,
        "UNROLL": tuning.expand_unroll,
        "THREADS": tuning.expand_block_size,
        "X_ACCESS": x.access(width, *[axis.strides[-1] for axis in (axes[0], *axes[dense:])]),
        "SRC": readings[0],
        "BIAS": readings[1] if problem.bias else _UNREAD,
    }
    bits = indices.index_bits(
        tuning,
        (size + tuning.expand_unroll * slab) // 2,
        *[indices.span(axes, index) for index in range(len(layouts))],
        *map(indices.map_span, each_axes),
        size,
    )
    constants["BLOCKS"] = _resident_blocks(constants, bits, widest)
    maps = [indices.index_map_struct(own, constants["MAPS"]) for own in padded]
    params = Struct(
        sources=[*map(_source_struct, maps, padded, layers)],
        strides=[axis.strides for axis in padded[0]],
        x_stride=axes[0].strides[-1],
        x_end=indices.end_of(axes, -1),
        size=size,
        slab=slab,
        slab_strides=[layers[0] * stride for stride in axes[-1].strides],
    )
    blocks = ceil_div(min(slab, size), width * tuning.expand_block_size)
    return operation.launch(problem, "expand", bits, constants, blocks, params)


def _source_struct(index_map: Struct, axes: Axes, layers: int) -> Struct:
    phase_step = layers % axes[-1].period if axes[-1].is_regular else layers
    return Struct(index_map=index_map, phase_step=phase_step)


def _resident_blocks(constants: dict[str, Any], bits: int, widest: int) -> int:
    """A fourth block on each SM saves up to 14%, where 64 registers are enough not to spill."""
    motions = {constants[source].motion for source in ("SRC", "BIAS")}
    is_simple = motions <= {"Motion::stay", "Motion::slide"} and not constants["HAS_ZEROS"]
    is_narrow = bits == 32 and constants["MAP_RANK"] <= 4 and widest <= 4
    fits = constants["SOURCES"] == 1 and widest == constants["Out"].size
    return 4 if is_simple and is_narrow and fits else 3


def _width(axes: Axes, dense: int, out: Operand, widest: int, tuning: Tuning) -> int:
    width = min(VECTOR_BYTES // out.dtype.size, 2 * VECTOR_BYTES // widest, tuning.expand_max_width)
    fits = axes[0].stride == 1 and (dense == len(axes) or big_size(axes[:dense]) % width == 0)
    return width if fits and out.is_aligned(width, *[axis.stride for axis in axes[dense:]]) else 1


def _steps(problem: Expand, axes: Axes, width: int, gathers: bool, gpu: Gpu, tuning: Tuning) -> int:
    """A thread that gathers its sources is slow to set up, so fewer of those take more steps."""
    most = tuning.expand_gather_steps if gathers else tuning.expand_steps
    if problem.x and not axes[-1].strides[-1]:
        most = tuning.expand_broadcast_steps
    threads = gpu.threads * (tuning.gather_occupancy if gathers else tuning.target_occupancy)
    return min(power_of_two(tuning.expand_round_up * problem.out.size / width / threads), most)


def _slab(each_axes: list[Axes], width: int, steps: int) -> int:
    """Return the elements between a thread's steps: whole layers of each outermost axis."""
    size = big_size(each_axes[0])
    layers = [big_size(axes[:-1]) for axes in each_axes]
    least, unit = round_up(ceil_div(size, steps), max(layers)), lcm(width, *layers)
    for layer, (*_, outer) in zip(layers, each_axes):
        whole_periods = lcm(unit, layer * outer.period)
        if outer.is_regular and whole_periods <= 2 * least:  # The source then stays in registers.
            unit = whole_periods
    return round_up(least, unit)


def _reading(axes: Axes, access: Access, layers: int, streams: bool, width: int) -> Reading:
    inner, gathers = axes[0], access is Access.STRIDED
    repeats = gcd(inner.extent, width) if gathers and inner.only_sums else 1
    motion = _motion(axes[-1], layers, big_size(axes) % width == 0)
    return Reading(access, motion, repeats, gathers and inner.extent >= width, streams)


def _motion(outer: Axis, layers: int, whole_vectors: bool) -> str:
    """Return how sources move between steps. A partial last vector would slide out of bounds."""
    if layers >= outer.extent or (outer.is_regular and layers % outer.period == 0):
        return "Motion::stay"
    if not outer.is_regular:
        return "Motion::remap"
    slides = whole_vectors and outer.shift + outer.extent <= outer.period
    return "Motion::slide" if slides else "Motion::wrap"


def _access(axes: Axes, src: Operand, width: int) -> Access:
    inner, *outer = axes
    in_one_row = inner.extent % width == 0 or not outer
    is_constant = inner.small_stride == 0 and inner.mode != "constant"
    in_one_block = inner.stretch % width == inner.shift % width == 0
    if width == 1 or (in_one_row and (is_constant or in_one_block)):
        return Access.SAME
    if inner.only_sums and inner.extent >= width - 1:
        return Access.ENDS
    whole = inner.extent % width == inner.period % width == inner.shift % width == 0
    whole = whole and inner.stretch == 1 and inner.mode in ("wrap", "constant")
    aligned = inner.small_stride == 1 and src.is_aligned(width, *[a.small_stride for a in outer])
    return Access.ALIGNED if whole and aligned else Access.STRIDED
