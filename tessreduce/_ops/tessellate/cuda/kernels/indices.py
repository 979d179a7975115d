"""The ranks and index types that kernels are compiled for, and `index_map.cuh`'s struct."""

from functools import reduce
from itertools import chain
from operator import or_

from tessreduce._runtime.cuda.params import Struct

from ...axes import Axes
from ...axis import Axis

_RANKS = (2, 3, 4, 6, 8, 16, 24, 34, 66)
"""Kernels are compiled for these numbers of axes only; fewer are padded with axes of extent 1.

The last two leave room for the axis of partial sums, and for the one that marks an empty `grad`.
A stretch can make two axes of one.
"""


def compiled_rank(axes: int) -> int:
    return next(rank for rank in _RANKS if rank >= axes)


def index_bits(*magnitudes: int) -> int:
    """32 bits are much cheaper. A bit is kept spare for the sum of two indices."""
    return 32 if max(magnitudes) < 2**30 else 64


def span(axes: Axes, array: int) -> int:
    """How far a big array reaches, in elements."""
    return sum([abs(axis.strides[array]) * axis.extent for axis in axes])


def small_span(axes: Axes) -> int:
    return sum([max(abs(axis.small_stride), 1) * axis.period for axis in axes])


def map_span(axes: Axes) -> int:
    """Half of the most that the arithmetic of an `AxisMap` reaches."""
    irregular = [axis for axis in axes if not axis.is_regular]
    return max([a.extent + 2 * _lead_and_cycle(a)[1] * a.stretch for a in irregular], default=0)


def end_of(axes: Axes, array: int) -> int:
    """One past the greatest offset in a big array."""
    return sum([max((axis.extent - 1) * axis.strides[array], 0) for axis in axes]) + 1


def irregular_mask(axes: Axes) -> int:
    return sum([1 << index for index, axis in enumerate(axes) if not axis.is_regular])


def index_map_constants(*each_axes: Axes, others: Axes = ()) -> dict[str, int]:
    """For `IndexMap`s of one rank. `others` are the axes of any further `AxisMap`s in the kernel.

    An axis that is irregular in one map is taken so in all, which serves a regular one as well.
    """
    mask = reduce(or_, map(irregular_mask, each_axes))
    return {
        "MAP_RANK": len(each_axes[0]),
        "MAP_IRREGULAR": mask,
        "MAPS": mask.bit_length() or 1,
        "STRETCHES": any(axis.stretch > 1 for axis in chain(*each_axes, others)),
    }


def index_map_struct(axes: Axes, maps: int = 0) -> Struct:
    return Struct(
        axes=[
            Struct(extent=a.extent, period=a.period, shift=a.shift, src_stride=a.small_stride)
            for a in axes
        ],
        maps=axis_map_structs(axes, maps),
    )


def axis_map_structs(axes: Axes, least: int = 0) -> list[Struct]:
    """As far as the last irregular axis. C++ has no empty arrays, so there is always one."""
    count = max(irregular_mask(axes).bit_length(), least)
    return [*map(_axis_map_struct, axes[:count])] or [_UNUSED]


def _axis_map_struct(axis: Axis) -> Struct:
    """A mode that does not mirror has its mirror so far off that the next cycle comes first."""
    lead, cycle = _lead_and_cycle(axis)
    clamps = axis.mode == "edge"
    return Struct(
        stretch=axis.stretch,
        cycle=cycle,
        shift=axis.shift + lead * axis.stretch,
        lead=lead,
        low=lead if clamps else 0,
        high=lead + axis.period - 1 if clamps else cycle,
        mirror=axis.mirror if axis.mode in ("reflect", "symmetric") else 3 * cycle,
        size=axis.period,
    )


def _lead_and_cycle(axis: Axis) -> tuple[int, int]:
    """An axis that is not periodic gets no negative block, and a cycle that it never finishes."""
    if axis.is_periodic:
        return 0, axis.cycle
    lead = max(-(axis.shift // axis.stretch), 0)
    return lead, lead + max(axis.period, (axis.shift + axis.extent) // axis.stretch + 1)


_UNUSED = _axis_map_struct(Axis(1, 1, 0))
