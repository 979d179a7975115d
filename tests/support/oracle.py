"""The operations as the definition states them: a gather and a scatter-add by index modulo."""

import math

import numpy as np

from .host import kind_of

_WIDEST = {"bool": "int64", "integer": "int64", "float": "float64", "complex": "complex128"}


def widen(values):
    return values.astype(_WIDEST[kind_of(values.dtype)])


def source_index(shape, src_shape, batch_dims=0, offset=None):
    """For each element of the big array in C order, the flat index of its source element."""
    if not isinstance(offset, tuple):
        offset = (offset or 0,) * (len(src_shape) - batch_dims)
    periods = (1,) * (len(shape) - len(src_shape)) + tuple(src_shape)
    shifts = (0,) * (len(shape) - len(offset)) + offset
    index = np.zeros(1, np.int64)
    for extent, period, shift in zip(shape, periods, shifts, strict=True):
        along = (np.arange(extent) + shift % period) % period if extent else np.arange(0)
        index = (index[:, None] * period + along).ravel()
    return index


def forward(src, dims, *, batch_dims=0, offset=None):
    shape = src.shape[:batch_dims] + tuple(dims)
    return src.ravel()[source_index(shape, src.shape, batch_dims, offset)].reshape(shape)


def backward(grad, src_dims, *, batch_dims=0, offset=None, weight=None):
    """Sums in float64, complex128 or wrapping int64."""
    src_shape = grad.shape[:batch_dims] + tuple(src_dims)
    terms = widen(grad) if weight is None else widen(grad) * widen(weight)
    sums = np.zeros(math.prod(src_shape), terms.dtype)
    with np.errstate(invalid="ignore"):
        np.add.at(sums, source_index(grad.shape, src_shape, batch_dims, offset), np.ravel(terms))
    return sums.reshape(src_shape)


def layer(operation, x, src, *, offset=None):
    """`operation` is "add" or "multiply". The result is in the widest type of its kind."""
    rank = max(x.ndim, src.ndim)
    extents, periods = ((1,) * (rank - each.ndim) + each.shape for each in (x, src))
    shape = [period if extent == 1 else extent for extent, period in zip(extents, periods)]
    return np.asarray(getattr(np, operation)(widen(x), widen(forward(src, shape, offset=offset))))
