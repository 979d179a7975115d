"""Tessellates axes whose extents `jax.export` keeps symbolic, and which so have no regions.

Such an axis is tessellated in whole cycles and whole blocks, and then cropped. That needs no
comparison of extents, which JAX could not make.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tessreduce._core.layout import ceil_div
from tessreduce._core.program import Array
from tessreduce._core.symbols import has_symbols
from tessreduce._frameworks.jax_dimension import Dimension, check_when_run

from ..axis import Axis
from ..index_map import IndexMap


def on_known_axes(function: Callable[..., Array], array: Array, index_map: IndexMap) -> Array:
    """Apply `function` with the map of the axes that hold no symbol, and `vmap` over the others."""
    axes = index_map.axes()
    known = IndexMap.of_axes([axis for axis in axes if not has_symbols(axis)])
    function = partial(function, index_map=known)
    for index, axis in enumerate(axes):
        function = jax.vmap(function, index, index) if has_symbols(axis) else function
    return function(array)


def tessellate(array: Array, index_map: IndexMap) -> Array:
    for index, axis in _changing_axes(index_map):
        array = jnp.moveaxis(_tessellate_first_axis(jnp.moveaxis(array, index, 0), axis), 0, index)
    return array


def untessellate(terms: Array, index_map: IndexMap) -> Array:
    if not (periods := {index: axis.period for index, axis in _changing_axes(index_map)}):
        return terms
    like = jnp.zeros_like(terms, shape=[periods.get(*each) for each in enumerate(terms.shape)])
    return jax.linear_transpose(partial(tessellate, index_map=index_map), like)(terms)[0]


def check_periods_when_run(index_map: IndexMap) -> None:
    for index, axis in _changing_axes(index_map):
        if axis.mode != "constant" and not Dimension.wrap(axis.period) >= 1:
            check_when_run(
                (jnp.asarray(axis.period) > 0) | (jnp.asarray(axis.extent) == 0),
                f"the source has nothing to tile on axis {index}; give it an extent of 1 or more",
            )


def _changing_axes(index_map: IndexMap) -> list[tuple[int, Axis]]:
    """Return the symbolic axes, except those that map to themselves, as a batch axis does."""
    return [
        (index, axis)
        for index, axis in enumerate(index_map.axes())
        if has_symbols(axis) and (axis.extent, axis.shift, axis.stretch) != (axis.period, 0, 1)
    ]


def _tessellate_first_axis(array: Array, axis: Axis) -> Array:
    first, within = axis.shift // axis.stretch, axis.shift % axis.stretch
    blocks = _to_cover(within + axis.extent, axis.stretch)
    if axis.is_periodic:
        array = _periodic_slice(array, axis, first, blocks)
    elif axis.mode == "edge":
        array = _clamped_slice(array, first, blocks)
    else:
        array = padded_slice(array, first, blocks)
    return padded_slice(_repeat(array, axis.stretch, inner=True), within, axis.extent)


def _periodic_slice(array: Array, axis: Axis, start: int, length: int) -> Array:
    if axis.mode != "wrap":
        mirrored = padded_slice(jnp.flip(array, 0), int(axis.mode == "reflect"), axis.period)
        array = jnp.concatenate([array, mirrored])
    # The cycle's length is a divisor below, so it can't be 0.
    cycle = padded_slice(array, 0, Dimension.maximum(axis.cycle, 1))
    start %= cycle.shape[0]
    tiles = _to_cover(start + length, cycle.shape[0])
    return padded_slice(_repeat(cycle, tiles, inner=False), start, length)


def _repeat(array: Array, count: int, inner: bool) -> Array:
    """Repeat the first axis, as `np.repeat` does if `inner`, and otherwise as `np.tile` does."""
    if count == 1:
        return array
    extent, *rest = array.shape
    split = (extent, count) if inner else (count, extent)
    copies = jnp.broadcast_to(jnp.expand_dims(array, int(inner)), (*split, *rest))
    return lax.reshape(copies, (extent * count, *rest))


def padded_slice(array: Array, start: int, length: int, axis: int = 0) -> Array:
    """Return `length` elements from `start` on, with zeros beyond either end of the axis."""
    if (start, length) == (0, array.shape[axis]):
        return array
    padding = [(0, 0, 0)] * array.ndim
    padding[axis] = -start, start + length - array.shape[axis], 0
    return lax.pad(array, array.dtype.type(0), padding)


def _clamped_slice(array: Array, start: int, length: int) -> Array:
    """Return `length` elements from `start` on, repeating the end elements beyond the ends."""
    inside, last = padded_slice(array, start, length), array.shape[0] - 1
    index = lax.broadcasted_iota(int, inside.shape, 0) + start
    after = jnp.where(index > last, padded_slice(array, last, 1), inside)
    return jnp.where(index < 0, padded_slice(array, 0, 1), after)


def _to_cover(length: int, size: int) -> Any:
    """Return `ceil(length / size)`. JAX can't bound a product with a factor that may be 0."""
    return length // size if length % size == 0 else Dimension.maximum(ceil_div(length, size), 1)
