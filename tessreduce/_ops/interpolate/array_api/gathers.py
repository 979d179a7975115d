"""Resizes an axis by gathering its taps, weighing them and adding them up."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tessreduce._core.layout import ceil_div
from tessreduce._core.program import Array

from ..taps import Resampling
from ..tuning import Tuning


class Taps(NamedTuple):
    """These are some taps of every output, in a shape of the outputs and then of axes to sum."""

    inputs: Array
    weights: Array | None
    """There are none if all are 1."""
    are_real: Array | None
    """This marks those that don't merely pad a row, if any does."""

    @classmethod
    def of(cls, inputs: Array, weights: Array, dtype: Any, tuning: Tuning) -> Self:
        """Many taps get several short axes, as a library may add along each in sequence."""
        outputs, count = inputs.shape
        shape, padded = [], 1
        while count > padded:
            shape.append(min(ceil_div(count, padded), tuning.max_sequential_terms))
            padded *= shape[-1]
        padding = (0, 0), (0, padded - count)
        inputs, weights = (np.pad(a, padding).reshape(outputs, *shape) for a in (inputs, weights))
        are_real = weights != 0
        return cls(
            inputs,
            None if (weights == are_real).all() else weights.astype(dtype),
            None if are_real.all() else are_real,
        )

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if each is not None)

    def converted(self, convert: Callable[[Array], Array]) -> Self:
        return type(self)(*[None if each is None else convert(each) for each in self])


def slabs(axis: Resampling, is_adjoint: bool, tuning: Tuning) -> list[range]:
    """Divide a long axis's outputs, so that their tables stay small."""
    _, outputs = axis.extents(is_adjoint)
    step = max(outputs * tuning.max_table_rows // (axis.sources + axis.samples), 1)
    return [range(outputs)[first : first + step] for first in range(0, outputs, step)]


def taps_in_turn(
    axis: Resampling, is_adjoint: bool, outputs: range, dtype: Any, tuning: Tuning
) -> list[Taps]:
    """Divide the taps so that each part gathers about as much as the input or the result holds."""
    inputs, weights = axis.table(is_adjoint, outputs)
    step = max(operator.floordiv(*axis.extents(is_adjoint)), 1)
    parts = [slice(first, first + step) for first in range(0, inputs.shape[1], step)]
    return [Taps.of(inputs[:, part], weights[:, part], dtype, tuning) for part in parts]


def in_order(axes: dict[int, Resampling], is_adjoint: bool) -> dict[int, Resampling]:
    """Axes that shrink come first, and those that grow last, which keeps temporaries small.

    The last axis is the slowest to gather along, so it comes between them.
    """

    def growth(axis: int) -> float:
        inputs, outputs = axes[axis].extents(is_adjoint)
        return 1 if axis == -1 else outputs / inputs

    return {axis: axes[axis] for axis in sorted(axes, key=growth)}


def resize_axis(xp: Any, x: Array, axis: int, parts: list[Taps]) -> Array:
    """`axis` is counted from the end. `x` has the dtype to compute in, and the taps are `xp`'s."""
    total, spread = None, (..., *[None] * (-1 - axis))
    for inputs, weights, are_real in parts:
        terms = xp.take(x, inputs.reshape(-1), axis=axis)
        terms = terms.reshape(*x.shape[:axis], *inputs.shape, *x.shape[x.ndim + axis + 1 :])
        if are_real is not None:
            terms = xp.where(are_real[spread], terms, 0)
        if weights is not None:
            terms *= weights[spread]
        for _ in inputs.shape[1:]:
            terms = terms.sum(axis)
        if total is None:
            total = terms
        else:
            total += terms
    return total
