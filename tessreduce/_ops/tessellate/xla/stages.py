"""Stages of an index map. XLA fuses and orders the work, so a stage is as large as it can be.

Axes are never merged: that would hide from XLA which of them are sharded.
"""

from itertools import pairwise
from typing import NamedTuple

from tessreduce._core.layout import Shape

from ..axis import Axis
from ..index_map import IndexMap

CPU_WINDOW = 32
"""On a CPU, XLA adds up to this many terms of every reduced axis in one chain."""

LONGEST_CPU_CHAIN = 256
"""On uniform data a chain of 256 has a relative error of 2e-7, and one of 16 ** 4 has 3e-6."""


class Stage(NamedTuple):
    """Takes an array between two shapes: down by summing tiles, or up by repeating them.

    Either every axis holds whole tiles, or just one axis changes.
    """

    big: Shape
    small: Shape

    @property
    def ragged_axis(self) -> int | None:
        pairs = enumerate(zip(self.big, self.small))
        return next((axis for axis, (big, small) in pairs if big % small), None)


def tiling_of(index_map: IndexMap) -> IndexMap:
    """The regular part of a map: from one span of each irregular axis up to the big shape."""
    axes = [a if a.is_regular else Axis(a.extent, a.span, 0) for a in index_map.axes()]
    return IndexMap.of_axes(axes)


def stages_of(index_map: IndexMap) -> list[Stage]:
    """For a regular map, from the big shape down to the part of the source that it covers.

    The axes of whole tiles go in one stage. Ragged ones follow one by one, outermost first:
    padding them all for a single sum could double the work for each.
    """
    if 0 in index_map.extents:
        return []
    pairs = list(zip(index_map.extents, index_map.periods))
    shape = [extent if extent % period else period for extent, period in pairs]
    shapes = [index_map.extents, tuple(shape)]
    for axis, period in enumerate(index_map.periods):
        shape[axis] = min(shape[axis], period)
        shapes.append(tuple(shape))
    return [Stage(big, small) for big, small in pairwise(shapes) if big != small]


def split_for_cpu(stage: Stage) -> list[Stage]:
    """A stage of whole tiles as several that are accurate on a CPU, innermost axes first."""
    shape, shapes, chain = list(stage.big), [stage.big], 1
    for axis in reversed(range(len(shape))):
        terms = min(stage.big[axis] // stage.small[axis], CPU_WINDOW)
        if chain * terms > LONGEST_CPU_CHAIN:
            shapes.append(tuple(shape))
            chain = 1
        chain *= terms
        shape[axis] = stage.small[axis]
    return [Stage(big, small) for big, small in pairwise([*shapes, stage.small])]
