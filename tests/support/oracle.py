"""The operations as the definition states them: a gather and a scatter-add by index."""

import math

import numpy as np

from .host import kind_of

_WIDEST = {"bool": "int64", "integer": "int64", "float": "float64", "complex": "complex128"}


def widen(values):
    return values.astype(_WIDEST[kind_of(values.dtype)])


def source_of(block, size, mode):
    """The source index that each block copies, or -1 for a zero."""
    if mode == "constant":
        return np.where((block >= 0) & (block < size), block, -1)
    if mode == "edge":
        return np.minimum(np.maximum(block, 0), size - 1)
    back = {"wrap": 0, "reflect": max(size - 2, 0), "symmetric": size}[mode]
    phase = block % (size + back)
    return np.where(phase < size, phase, size - 1 - (phase - size) - (mode == "reflect"))


def along_axis(extent, size, offset=0, mode="wrap", stretch=1):
    if mode == "wrap" and stretch == 1 and extent:
        return (np.arange(extent) + offset % size) % size
    exact = np.int64 if max(abs(offset), stretch) < 2**60 else object
    blocks = (np.arange(extent).astype(exact) + offset) // stretch
    return source_of(blocks, size, mode).astype(np.int64) if extent else np.arange(0)


def source_index(shape, src_shape, batch_dims=0, offset=None, mode="wrap", stretch=1):
    """For each element of the big array in C order, the flat index of its source element.

    That of a zero is one past the last.
    """
    count = len(src_shape) - batch_dims
    formula = ((offset or 0, 0), (mode, "wrap"), (stretch, 1))
    parts = [_for_each(given, default, count, len(shape)) for given, default in formula]
    periods = (1,) * (len(shape) - len(src_shape)) + tuple(src_shape)
    index, is_zero = np.zeros(1, np.int64), np.zeros(1, bool)
    for extent, period, *own in zip(shape, periods, *parts, strict=True):
        along = along_axis(extent, period, *own)
        index = (index[:, None] * period + along).ravel()
        is_zero = (is_zero[:, None] | (along < 0)).ravel()
    return np.where(is_zero, math.prod(src_shape), index)


def _for_each(given, default, count, rank):
    given = given if isinstance(given, tuple) else (given,) * count
    return (default,) * (rank - len(given)) + given


def forward(src, dims, *, batch_dims=0, **formula):
    shape = src.shape[:batch_dims] + tuple(dims)
    values = np.concatenate([src.ravel(), np.zeros(1, src.dtype)])
    return values[source_index(shape, src.shape, batch_dims, **formula)].reshape(shape)


def backward(grad, src_dims, *, batch_dims=0, weight=None, **formula):
    """Sums in float64, complex128 or wrapping int64."""
    src_shape = grad.shape[:batch_dims] + tuple(src_dims)
    terms = widen(grad) if weight is None else widen(grad) * widen(weight)
    sums = np.zeros(math.prod(src_shape) + 1, terms.dtype)
    with np.errstate(invalid="ignore"):
        np.add.at(sums, source_index(grad.shape, src_shape, batch_dims, **formula), np.ravel(terms))
    return sums[:-1].reshape(src_shape)


def layer_shape(x, src, stretch=1, tiled_axes=()):
    rank = max(len(x), len(src))
    extents, periods = ((1,) * (rank - len(each)) + tuple(each) for each in (x, src))
    axes = zip(extents, periods, _for_each(stretch, 1, len(src), rank))
    tiled = np.zeros(rank, bool)
    tiled[np.array(tiled_axes, int)] = True
    return [p if e == own == 1 and not fixed else e for (e, p, own), fixed in zip(axes, tiled)]


def axes_to_tile(x, *sources, stretch=1):
    """The fewest `tiled_axes` with which a layer takes these shapes, counted from the end."""
    found = set()
    for src in sources:
        extents, stretches = layer_shape(x, src, stretch), _for_each(stretch, 1, len(src), len(src))
        for axis in range(-len(src), 0):
            if src[axis] not in (1, -(-extents[axis] // stretches[axis])):
                found.add(axis)
    return tuple(sorted(found))


def layer(operation, x, src, *, offset=None, stretch=1, tiled_axes=()):
    """`operation` is "add" or "multiply". The result is in the widest type of its kind."""
    shape = layer_shape(x.shape, src.shape, stretch, tiled_axes)
    tessellated = forward(src, shape, offset=offset, stretch=stretch)
    return np.asarray(getattr(np, operation)(widen(x), widen(tessellated)))
