"""Splits an index map into stages, as large as possible since XLA fuses and orders the work.

Axes are never merged: that would hide from XLA which of them are sharded.
"""

import math
from itertools import groupby, pairwise
from typing import NamedTuple

from tessreduce._core.layout import Shape

from ..index_map import IndexMap
from ..tuning import Tuning


class Stage(NamedTuple):
    """A change between two shapes: down by summing tiles, or up by repeating them.

    Either every axis holds whole tiles, or just one axis changes.
    """

    big: Shape
    small: Shape

    @property
    def ragged_axis(self) -> int | None:
        pairs = enumerate(zip(self.big, self.small))
        return next((axis for axis, (big, small) in pairs if big % small), None)

    @property
    def modes(self) -> list[tuple[int, bool]]:
        """The big shape split into tiles and periods, less any 1s, and which of them are tiles."""
        pairs = [((big // small, True), (small, False)) for big, small in zip(self.big, self.small)]
        return [mode for pair in pairs for mode in pair if mode[0] > 1]


def tile_shape(index_map: IndexMap) -> Shape:
    """Return the shape that the big one repeats. An irregular axis repeats its span."""
    return tuple(axis.period if axis.is_regular else axis.span for axis in index_map.axes())


def stages_of(index_map: IndexMap) -> list[Stage]:
    """Return the stages from the big shape down to one tile, or to the part of it in use.

    The axes of whole tiles go in one stage. Ragged ones follow one by one, outermost first:
    padding them all for a single sum could double the work for each.
    """
    if 0 in index_map.extents:
        return []
    tile = tile_shape(index_map)
    shape = [big if big % period else period for big, period in zip(index_map.extents, tile)]
    shapes = [index_map.extents, tuple(shape)]
    for axis, period in enumerate(tile):
        shape[axis] = min(shape[axis], period)
        shapes.append(tuple(shape))
    return [Stage(big, small) for big, small in pairwise(shapes) if big != small]


def stands_apart(stage: Stage, stages: list[Stage], tuning: Tuning) -> bool:
    """Return whether a deep sum of whole tiles needs a barrier before the ragged stages.

    XLA would otherwise fuse it into them, where each thread adds up all its terms in sequence.
    """
    size = math.prod(stage.big)
    is_deep = size >= tuning.xla_apart_min_shrink * math.prod(stage.small)
    is_followed = stage.ragged_axis is None and len(stages) > 1
    return is_followed and is_deep and size >= tuning.xla_apart_min_size


def split_for_cpu(stage: Stage, tuning: Tuning) -> list[Stage]:
    """Split a stage of whole tiles into several that are accurate on a CPU, innermost first."""
    shape, shapes, chain = list(stage.big), [stage.big], 1
    for axis in reversed(range(len(shape))):
        terms = min(stage.big[axis] // stage.small[axis], tuning.xla_cpu_terms_per_axis)
        if chain * terms > tuning.xla_cpu_max_sequential_terms:
            shapes.append(tuple(shape))
            chain = 1
        chain *= terms
        shape[axis] = stage.small[axis]
    return [Stage(big, small) for big, small in pairwise([*shapes, stage.small])]


def split_for_gpu(stage: Stage, tuning: Tuning) -> list[Stage]:
    """Sum the outer axes first, as wide columns, if the innermost run is short and odd."""
    big, small = stage
    columns = [period * math.prod(big[axis + 1 :]) for axis, period in enumerate(small)]
    outer = sum(count >= tuning.xla_gpu_min_columns for count in columns)
    middle = *small[:outer], *big[outer:]
    shrinks = math.prod(big) >= tuning.xla_gpu_two_pass_min_shrink * math.prod(middle)
    if middle == small or not shrinks or math.prod(big) < tuning.xla_gpu_two_pass_min_size:
        return [stage]
    _, innermost = next(groupby(reversed(stage.modes), key=lambda mode: mode[1]))
    run = math.prod(extent for extent, _ in innermost)
    is_slow = run % 2 and run <= tuning.xla_gpu_max_odd_run
    return [Stage(big, middle), Stage(middle, small)] if is_slow else [stage]
