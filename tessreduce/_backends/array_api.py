"""Runs problems with the array's own library."""

from collections.abc import Callable
from typing import Any

from array_api_compat import array_namespace, device

from .._dtypes import COMPLEX128, FLOAT64
from .._frameworks.base import Array, BufferFramework, Framework
from .._problem import Fold, Spread
from .._tiling import pad_rank

Runner = Callable[[Array, Array, Array], Array]


def prepare_fold(problem: Fold, steps: Any, framework: Framework) -> Runner:
    tiling, wide = problem.tiling, problem.accumulator
    if isinstance(framework, BufferFramework):
        wide = {"float": FLOAT64, "complex": COMPLEX128}.get(wide.kind, wide)
    elif wide.kind == "integer":
        wide = problem.out.dtype

    def run(out: Array, grad: Array, weight: Array) -> Array:
        xp = array_namespace(grad)
        terms = framework.cast(grad, wide)
        if weight is not None:
            terms = xp.asarray(terms * framework.cast(weight, wide))
        for axis, (extent, period, shift) in enumerate(zip(*tiling[:3])):
            before, after = terms.shape[:axis], terms.shape[axis + 1 :]
            tiles = -(-extent // period) if period else 0
            padding = (*before, tiles * period - extent, *after)
            zeros = xp.zeros(padding, dtype=terms.dtype, device=device(terms))
            terms = xp.reshape(xp.concat([terms, zeros], axis=axis), (*before, tiles, period, *after))
            terms = xp.roll(xp.sum(terms, axis=axis, dtype=terms.dtype), shift, axis=axis)
        terms = xp.reshape(terms, problem.out.shape)
        if problem.accumulate:
            terms = terms + framework.cast(out, wide)
        return _store(framework, problem, out, framework.cast(terms, problem.out.dtype))

    return run


def prepare_spread(problem: Spread, framework: Framework) -> Runner:
    tiling = problem.tiling

    def run(out: Array, src: Array, x: Array) -> Array:
        xp = array_namespace(src)
        tiled = xp.reshape(src, pad_rank(tuple(src.shape), len(tiling.extents)))
        for axis, (extent, period, shift) in enumerate(zip(*tiling[:3])):
            index = (xp.arange(extent, device=device(src)) + shift) % max(period, 1)
            tiled = tiled[(slice(None),) * axis + (index,)]
        if x is not None:
            x, tiled = (framework.cast(each, problem.out.dtype) for each in (x, tiled))
            tiled = x + tiled if problem.operation == "add" else x * tiled
        return _store(framework, problem, out, tiled)

    return run


def _store(framework: Framework, problem: Fold | Spread, out: Array, values: Array) -> Array:
    if not isinstance(framework, BufferFramework):
        return values
    if out is None:
        out = framework.allocator(problem.out)()
    out[...] = values
    return out
