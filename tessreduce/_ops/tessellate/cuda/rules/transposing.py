"""Decides which problems the transpose kernel takes from the expand kernel."""

from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.hardware import SECTOR_BYTES, SHARED_BYTES
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.vectors import Operand

from ...axes import Axes, axes_of, innermost_first, simplify, split_whole_tiles
from ...axis import Axis
from ...problems import Expand
from ...tuning import Tuning
from ..kernels import transpose
from ..kernels.box import MAX_RANK, can_stage
from . import boxes


def launch(problem: Expand, gpu: Gpu, tuning: Tuning) -> Launch | None:
    """Return None unless neighbours in `out` come from far apart in the largest source."""
    out, sources = problem.out, problem.sources
    main = max(range(len(sources)), key=lambda index: sources[index].layout.size)
    source = sources[main].layout
    is_half = source.dtype.size < tuning.min_scalar_bytes
    copies = tuning.expand_min_half_copies if is_half else tuning.expand_min_copies
    if source.size * copies <= out.size or source.nbytes < tuning.transpose_min_bytes:
        return None
    if problem.x and problem.x != out.broadcast_to(out.shape):
        return None  # `out` could not take the place of `x`.
    if not (each_axes := _common_axes(problem, main)):
        return None
    axes, size = each_axes[main], out.dtype.size
    strides = [axis.small_stride for axis in axes]
    if next(filter(None, strides), 0) * source.dtype.size < SECTOR_BYTES:
        return None
    if len(axes) > MAX_RANK or not can_stage(Operand.of(out), [axis.stride for axis in axes]):
        return None

    # The kernel takes the axes in that source's order, with those that it broadcasts last.
    order = sorted(range(len(axes)), key=lambda index: (not strides[index], abs(strides[index])))
    each_axes = [tuple([own[index] for index in order]) for own in each_axes]
    inner, *_ = axes = each_axes[main]
    if inner.small_stride != 1 or not inner.is_regular or inner.shift + inner.extent > inner.period:
        return None
    elements = boxes.capacity(axes, tuning.transpose_box_bytes // size, gpu, tuning)
    in_source, in_out = range(len(axes)), innermost_first(axes, 0)
    runs = (in_source, tuning.run_bytes // 2 // size), (in_out, elements), (in_source, elements)
    lengths = boxes.grown(axes, [1] * len(axes), runs, elements)
    found = transpose.launch(problem, each_axes, lengths, tuning)
    return found if found.shared_bytes <= SHARED_BYTES else None


def _common_axes(problem: Expand, main: int) -> list[Axes] | None:
    """Return the same axes for each source, if any other than the main one only broadcasts."""
    out, sources = problem.out, problem.sources
    others = [*sources[:main], *sources[main + 1 :]]
    if not all(other.index_map.only_broadcasts for other in others):
        return None
    layouts = [out, *[other.layout.broadcast_to(out.shape) for other in others]]
    axes = [*split_whole_tiles(simplify(axes_of(*sources[main], *layouts), len(layouts)))]
    each_axes = [
        tuple([Axis(a.extent, a.extent, 0, (a.stride,), a.strides[-1]) for a in axes])
    ] * len(sources)
    each_axes[main] = tuple([axis._replace(strides=(axis.stride,)) for axis in axes])
    return each_axes
