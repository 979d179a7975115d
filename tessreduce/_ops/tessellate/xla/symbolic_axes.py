"""Axes whose numbers `jax.export` keeps symbolic, so that they can't be cut into regions.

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


def on_known_axes(
    function: Callable[[Array, IndexMap], Array], array: Array, index_map: IndexMap
) -> Array:
    """Applies `function` with the map of those axes that hold no symbol. The others are batches."""
    axes = index_map.axes()
    known = IndexMap.of_axes([*filter(_is_known, axes)])

    def mapped(array: Array) -> Array:
        return function(array, known)

    for index, axis in enumerate(axes):
        mapped = mapped if _is_known(axis) else jax.vmap(mapped, index, index)
    return mapped(array)


def tessellate(array: Array, index_map: IndexMap) -> Array:
    """Along the symbolic axes."""
    for index, axis in _changing_axes(index_map):
        array = jnp.moveaxis(_tessellate_first(jnp.moveaxis(array, index, 0), axis), 0, index)
    return array


def untessellate(terms: Array, index_map: IndexMap) -> Array:
    """The adjoint of `tessellate`."""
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


def _is_known(axis: Axis) -> bool:
    return not has_symbols(axis)


def _changing_axes(index_map: IndexMap) -> list[tuple[int, Axis]]:
    """The symbolic ones, less those that pass through as a batch does."""
    return [
        (index, axis)
        for index, axis in enumerate(index_map.axes())
        if not (_is_known(axis) or (axis.extent, axis.shift, axis.stretch) == (axis.period, 0, 1))
    ]


def _tessellate_first(array: Array, axis: Axis) -> Array:
    first, within = axis.shift // axis.stretch, axis.shift % axis.stretch
    blocks = _to_cover(within + axis.extent, axis.stretch)
    if axis.is_periodic:
        array = _tile(_cycle(array, axis), first, blocks)
    elif axis.mode == "edge":
        array = _clamped_window(array, first, blocks)
    else:
        array = _window(array, first, blocks)
    return _window(_repeat(array, axis.stretch, inner=True), within, axis.extent)


def _cycle(array: Array, axis: Axis) -> Array:
    """What a periodic axis repeats. It is never empty, so that it can be divided by."""
    if axis.mode != "wrap":
        mirrored = _window(jnp.flip(array, 0), int(axis.mode == "reflect"), axis.period)
        array = jnp.concatenate([array, mirrored])
    return _window(array, 0, Dimension.maximum(axis.cycle, 1))


def _tile(cycle: Array, start: int, length: int) -> Array:
    start %= cycle.shape[0]
    tiles = _to_cover(start + length, cycle.shape[0])
    return _window(_repeat(cycle, tiles, inner=False), start, length)


def _repeat(array: Array, count: int, inner: bool) -> Array:
    """Each element in turn if `inner`, and else all of them."""
    if count == 1:
        return array
    extent, *rest = array.shape
    split = (extent, count) if inner else (count, extent)
    copies = jnp.broadcast_to(jnp.expand_dims(array, int(inner)), (*split, *rest))
    return lax.reshape(copies, (extent * count, *rest))


def _window(array: Array, start: int, length: int) -> Array:
    """So many elements from `start` on, which are zeros beyond either end."""
    if (start, length) == (0, array.shape[0]):
        return array
    padding = [(-start, start + length - array.shape[0], 0), *[(0, 0, 0)] * (array.ndim - 1)]
    return lax.pad(array, array.dtype.type(0), padding)


def _clamped_window(array: Array, start: int, length: int) -> Array:
    """The same with copies of the end elements."""
    inside, last = _window(array, start, length), array.shape[0] - 1
    index = lax.broadcasted_iota(int, inside.shape, 0) + start
    after = jnp.where(index > last, _window(array, last, 1), inside)
    return jnp.where(index < 0, _window(array, 0, 1), after)


def _to_cover(length: int, size: int) -> Any:
    """How many runs of `size` cover it. JAX can't bound a product whose factor may be 0."""
    return length // size if length % size == 0 else Dimension.maximum(ceil_div(length, size), 1)
