"""A problem in PyTorch's own operations, which a compiler can fuse with their neighbours.

Half types are widened before anything repeats them, so that their gradients are summed in float32
and rounded once. The compiler fuses those casts too.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from ..._core.dtypes import FLOAT32, FLOAT64, DType
from ..._core.index_map import IndexMap, is_plainly
from ..._core.layout import Layout, Shape, memory_order
from ..._core.problem import Expand, Reduce
from . import compat
from .tensors import Tensors

SHORT_RUN = 32
"""Neighbours in memory that are all summed or all kept. On a GPU, Inductor's sums of fewer take 2
to 6 times the floor, as for 3 x 3 kernels or RGB pixels."""

LEAST_BYTES_TO_KEEP = 2**23
"""Below this, even such a sum costs less than a launch of our own and a broken fusion."""

LONG_CPU_CHAIN, FEW_CPU_SUMS = 1024, 256
"""On a CPU, Inductor adds up to 4,096 terms of a column in turn, for a normwise error of 8.6e-7.
That of a few sums may pass 1e-6, so those are taken in float64, which can double a layer's time."""

Split = tuple[int, int, int]
"""An axis as whole tiles, the source's extent, and whole blocks."""


def suits_compiler(problem: Reduce | Expand) -> bool:
    """It adds no guard, so one graph still serves every shape that the operator would."""
    if isinstance(problem, Reduce):
        big, maps = problem.grad, [problem.index_map]
        dtypes = [each.dtype for each in (problem.grad, problem.weight, problem.out) if each]
    else:
        big, maps = problem.out, [source.index_map for source in problem.sources]
        dtypes = [problem.out.dtype, *problem.dtypes]
    # A compiler has no complex arithmetic, rounds float64 to a half type twice, and picks the order
    # of a sum by timing.
    if problem.accumulator.kind != "float" or problem.backends != "auto":
        return False
    if problem.accumulator == FLOAT64 and any(dtype.is_half for dtype in dtypes):
        return False
    if torch.are_deterministic_algorithms_enabled() or not all(map(_has_whole_views, maps)):
        return False
    is_large = big.on_cuda and compat.size_hint(big.nbytes) >= LEAST_BYTES_TO_KEEP
    return not (is_large and any(_inner_run(_splits(each), big)[0] < SHORT_RUN for each in maps))


def call(problem: Reduce | Expand, *operands: Any) -> Tensor:
    wide, dtype = map(Tensors.native_dtype, (problem.accumulator, problem.out.dtype))
    with torch.autocast(problem.out.device.partition(":")[0], enabled=False):
        widened = [None if each is None else each.to(wide) for each in operands]
        result = (
            _reduce(problem, *widened)
            if isinstance(problem, Reduce)
            else _expand(problem, *widened)
        )
    return _laid_out(result.to(dtype, copy=True), problem.out)


def _expand(problem: Expand, x: Any, *sources: Any) -> Tensor:
    big, pairs = problem.out, zip(sources, problem.sources)
    result, *bias = (_tessellate(t, index_map, big, own.dtype) for t, (index_map, own) in pairs)
    if x is not None:
        x = _tessellate(x, IndexMap.of(big.shape, tuple(x.shape), ()), big, problem.dtypes[0])
        result = x + result if problem.operation == "add" else x * result
    return result + bias[0] if bias else result


def _reduce(problem: Reduce, grad: Any, weight: Any = None) -> Tensor:
    splits = [*_splits(problem.index_map)]
    terms = grad if weight is None else grad * weight
    if _needs_float64(splits, problem.grad, problem.out.dtype):
        terms = terms.double()
    summed = [axis for axis in range(3 * len(splits)) if axis % 3 != 1]
    total: Tensor = terms.reshape(_flat(splits)).sum(summed)
    return total.reshape(problem.out.shape).to(grad.dtype)


def _has_whole_views(index_map: IndexMap) -> bool:
    if index_map.is_shifted or set(index_map.modes) - {"wrap"}:
        return False
    axes = zip(index_map.extents, _splits(index_map))
    return all(compat.is_known(math.prod(split) == extent) for extent, split in axes) and not any(
        is_plainly(extent, 0) for extent in index_map.extents
    )


def _splits(index_map: IndexMap) -> Iterator[Split]:
    for axis in index_map.axes():
        blocks = axis.period * axis.stretch
        if is_plainly(blocks, 0) or compat.is_known(axis.extent == blocks):
            yield 1, axis.period, axis.stretch
        else:
            yield axis.extent // blocks, axis.period, axis.stretch


def _inner_run(splits: Iterable[Split], big: Layout) -> tuple[float, bool]:
    """How many of the innermost elements are all summed or all kept, and whether summed.

    If that is all of them, the run is infinite.
    """
    by_axis = [*splits]
    order = reversed(memory_order(big.shape, big.strides))
    modes = [pair for axis in order for pair in zip(by_axis[axis][::-1], (True, False, True))]
    hints = [(hint, is_summed) for n, is_summed in modes if (hint := compat.size_hint(n)) > 1]
    runs = [(math.prod(n for n, _ in run), key) for key, run in groupby(hints, itemgetter(1))]
    return runs[0] if len(runs) > 1 else (math.inf, True)


def _tessellate(src: Tensor, index_map: IndexMap, big: Layout, dtype: DType) -> Tensor:
    """`dtype` is that of the source's gradient."""
    splits = [*_splits(index_map)]
    tile = src.reshape(_flat([(1, period, 1) for _, period, _ in splits]))
    if _needs_float64(splits, big, dtype):
        tile = tile.double()
    return tile.expand(_flat(splits)).reshape(index_map.extents).to(src.dtype)


def _needs_float64(splits: list[Split], big: Layout, dtype: DType) -> bool:
    if big.on_cuda or dtype != FLOAT32 or _inner_run(splits, big)[1]:
        return False
    terms = math.prod([tiles * block for tiles, _, block in splits])
    sums = compat.size_hint(math.prod([period for _, period, _ in splits]))
    return sums < FEW_CPU_SUMS and not compat.is_known(terms <= LONG_CPU_CHAIN)


def _laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    order = memory_order(layout.shape, layout.strides)
    if (in_order := tensor.permute(order)).is_contiguous():
        return tensor
    return in_order.contiguous().permute([order.index(axis) for axis in range(len(order))])


def _flat(splits: list[Split]) -> Shape:
    return tuple(extent for split in splits for extent in split)
