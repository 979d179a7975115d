"""The ranks and index types that kernels are compiled for, and `index_map.cuh`'s struct."""

from ...._core.axes import Axes
from ..params import Struct

_RANKS = (2, 3, 4, 6, 8, 16, 24, 34)
"""Kernels are compiled for these numbers of axes only; fewer are padded with axes of extent 1.

The last leaves room for the axis of partial sums, and for the one that marks an empty `grad`.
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


def end_of(axes: Axes, array: int) -> int:
    """One past the greatest offset in a big array."""
    return sum([max((axis.extent - 1) * axis.strides[array], 0) for axis in axes]) + 1


def index_map_struct(axes: Axes) -> list[Struct]:
    return [
        Struct(extent=a.extent, period=a.period, shift=a.shift, src_stride=a.small_stride)
        for a in axes
    ]
