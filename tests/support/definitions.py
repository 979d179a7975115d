"""Each public function as a gather or a scatter-add by the oracle's indices.

They take NumPy, PyTorch and JAX arrays, so the last two can differentiate and batch them.
They check no shapes, so `tiled_axes` matters only where it decides the result's.
"""

import math
import sys

import numpy as np

from .oracle import layer_shape, source_index


def forward(src, dims, *, batch_dims=0, tiled_axes=(), **formula):
    shape = (*src.shape[:batch_dims], *dims)
    return _gather(src, source_index(shape, src.shape, batch_dims, **formula)).reshape(shape)


def backward(grad, src_dims, *, batch_dims=0, weight=None, dtype=None, tiled_axes=(), **formula):
    shape = (*grad.shape[:batch_dims], *([src_dims] if isinstance(src_dims, int) else src_dims))
    terms = (grad if weight is None else grad * weight).flatten()
    index = source_index(grad.shape, shape, batch_dims, **formula)
    return _scatter_add(terms, index, math.prod(shape) + 1)[:-1].reshape(shape)


def add(x, src, *, offset=None, stretch=1, tiled_axes=()):
    shape = layer_shape(x.shape, src.shape, stretch, tiled_axes)
    return x + forward(src, shape, offset=offset, stretch=stretch)


def multiply(x, src, *, offset=None, stretch=1, tiled_axes=()):
    shape = layer_shape(x.shape, src.shape, stretch, tiled_axes)
    return x * forward(src, shape, offset=offset, stretch=stretch)


def affine(x, scale, shift, **options):
    return add(multiply(x, scale, **options), shift, **options)


def pad(x, pairs, mode="constant"):
    dims = [before + extent + after for extent, (before, after) in zip(x.shape, pairs)]
    return forward(x, dims, offset=tuple(-before for before, _ in pairs), mode=mode)


def repeat(x, repeats, axis=None):
    return x.repeat_interleave(repeats, axis) if _is_tensor(x) else x.repeat(repeats, axis)


def tile(x, reps):
    return x.tile(reps) if _is_tensor(x) else x.__array_namespace__().tile(x, reps)


def _is_tensor(array):
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _gather(src, index):
    """Reads the flattened source. The index that is one past its end reads a zero."""
    if _is_tensor(src):
        torch = sys.modules["torch"]
        return torch.cat([src.flatten(), src.new_zeros(1)])[torch.tensor(index).to(src.device)]
    xp = src.__array_namespace__()
    return xp.concat([src.flatten(), xp.zeros(1, dtype=src.dtype)])[index]


def _scatter_add(terms, index, size):
    if _is_tensor(terms):
        index = sys.modules["torch"].tensor(index).to(terms.device)
        return terms.new_zeros(size).index_add(0, index, terms)
    sums = terms.__array_namespace__().zeros(size, dtype=terms.dtype)
    if isinstance(sums, np.ndarray):
        np.add.at(sums, index, terms)
        return sums
    return sums.at[index].add(terms)
