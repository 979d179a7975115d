"""Resizes an axis by matrix products with dense tiles of its band.

The tiles hold zeros, which would turn a value that is not finite into NaNs for its neighbours.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import ceil_div
from tessreduce._core.program import Array

from ..taps import Resampling
from ..tuning import Tuning


class Tile(NamedTuple):
    start: int
    """This is the first input."""
    matrix: Array
    """It has a row for each output."""


def suits(value: DType, axes: dict[int, Resampling], is_adjoint: bool, tuning: Tuning) -> bool:
    """Copies must keep their bits, and a BLAS may add a long window's terms in sequence."""
    return value.kind == "float" and all(
        (is_adjoint or not axis.filter.is_nearest)
        and axis.most_inputs(1, is_adjoint) <= tuning.max_taps
        for axis in axes.values()
    )


def tiles_of(axis: Resampling, is_adjoint: bool, dtype: Any, tuning: Tuning) -> list[Tile]:
    """Two tiles would save too little over one."""
    n, m = axis.extents(is_adjoint)
    count = ceil_div(n, max(tuning.tile_inputs, tuning.tile_outputs * n // m))
    step, tiles = ceil_div(m, count if count > 2 else 1), []
    inputs, weights = axis.table(is_adjoint, range(m))
    for first in range(0, m, step):
        own = weights[first : first + step]
        outputs, places = own.nonzero()
        used = inputs[first + outputs, places]
        start = int(used.min()) if used.size else 0
        matrix = np.zeros((len(own), used.max(initial=start) + 1 - start), dtype)
        matrix[outputs, used - start] = own[outputs, places]
        tiles.append(Tile(start, matrix))
    return tiles


def resize_axis(xp: Any, x: Array, axis: int, tiles: list[Tile], tuning: Tuning) -> Array:
    """`axis` is counted from the end, and `x` has the dtype to compute in."""
    before, after = x.shape[:axis], x.shape[x.ndim + axis + 1 :]
    rows = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
    windows = [(slice(start, start + matrix.shape[1]), matrix) for start, matrix in tiles]
    if isinstance(rows.shape[2], int) and rows.shape[2] < tuning.min_product_row:
        lines = rows.mT.reshape(-1, x.shape[axis])
        result = joined(xp, [lines[:, window] @ matrix.T for window, matrix in windows], 1)
        result = result.reshape(*rows.shape[::2], result.shape[1]).mT
    else:
        result = joined(xp, [matrix @ rows[:, window] for window, matrix in windows], 1)
    return result.reshape(*before, result.shape[1], *after)


def joined(xp: Any, parts: list[Array], axis: int) -> Array:
    return xp.concat(parts, axis=axis) if parts[1:] else parts[0]
