"""Sums the gradient of a broadcast operand, by the recipe of `_planner/collapse.py`."""

from functools import lru_cache

import torch
from torch import Tensor

from .. import _calls
from .._arguments import as_dtype
from .._frameworks.base import Signature
from .._frameworks.torch import TORCH
from .._layout import Layout, Shape, dense_strides
from .._planner.collapse import Piece, Recipe, View, plan_collapse
from .._tiling import pad_rank
from .tensors import empty


def collapse(
    big: Tensor, source: Tensor, shape: Shape, dtype: torch.dtype, shifts: Shape
) -> Tensor:
    big, source = TORCH.adopt("big", big), TORCH.adopt("source", source)
    recipe = _recipe(TORCH.signature(big), TORCH.signature(source), any(shifts), shape, dtype)
    if not recipe.pieces:
        return empty(recipe.out).zero_()
    weight = _tessellate(source, shifts, recipe.copy) if recipe.copy else source
    if len(recipe.pieces) == 1 and _in_c_order(recipe.out):
        return _add_up(recipe.pieces[0], big, weight, dtype, None, False).resize_(shape)
    out = empty(recipe.out).zero_() if recipe.accumulate else empty(recipe.out)
    for piece in recipe.pieces:
        _add_up(piece, big, weight, out.dtype, _view(out, piece.out), recipe.accumulate)
    return out.to(dtype)


def _add_up(
    piece: Piece,
    big: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
    out: Tensor | None,
    accumulate: bool,
) -> Tensor:
    terms, factors = _view(big, piece.big), _view(weight, piece.weight)
    sums: Tensor = _calls.backward(
        TORCH, terms, piece.out.shape, 0, None, factors, dtype, out, accumulate, "auto"
    )
    return sums


def _view(tensor: Tensor, view: View) -> Tensor:
    return tensor.as_strided(view.shape, view.strides, tensor.storage_offset() + view.offset)


def _tessellate(source: Tensor, shifts: Shape, layout: Layout) -> Tensor:
    source = source.to(TORCH.native_dtype(layout.dtype))
    if source.ndim < len(layout.shape):
        source = source.view(pad_rank(tuple(source.shape), len(layout.shape)))
    out = None if _in_c_order(layout) else empty(layout)
    copy: Tensor = _calls.forward(TORCH, source, layout.shape, 0, shifts or None, out)
    return copy


@lru_cache(_calls.CACHED_CALLS)
def _in_c_order(layout: Layout) -> bool:
    """If so a call's own result will do, which spares the checks on an `out`."""
    return layout.strides == dense_strides(layout.shape)


@lru_cache(_calls.CACHED_CALLS)
def _recipe(
    big_key: Signature, source_key: Signature, shifted: bool, shape: Shape, native: torch.dtype
) -> Recipe:
    big, source = TORCH.layout("big", big_key), TORCH.layout("source", source_key)
    return plan_collapse(big, source, shifted, shape, as_dtype("dtype", native))
