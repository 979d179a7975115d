"""A problem in PyTorch's own operations, which a compiler can fuse with their neighbours.

Half types are widened before anything repeats them, so that their gradients are summed in float32
and rounded once. The compiler fuses those casts too.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.dtypes import FLOAT32, FLOAT64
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

LONGEST_CPU_CHAIN = 1024
"""On a CPU, Inductor adds up to 4,096 terms in turn, for a relative error of around 1e-6."""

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
    return not (is_large and any(_inner_run(each, big) < SHORT_RUN for each in maps))


def call(problem: Reduce | Expand, first: Any, *others: Any) -> Tensor:
    """Takes the problem's operands."""
    wide, dtype = map(Tensors.native_dtype, (problem.accumulator, problem.out.dtype))
    with torch.autocast(problem.out.device.partition(":")[0], enabled=False):
        if isinstance(problem, Reduce):
            terms = first.to(wide) if others[0] is None else first.to(wide) * others[0].to(wide)
            result = _sum_copies(terms, problem)
        else:
            pairs = zip(others, problem.sources)
            result, *bias = (
                _tessellate(a.to(wide), each.index_map, each.layout) for a, each in pairs
            )
            if first is not None:
                combine = torch.add if problem.operation == "add" else torch.mul
                x_map = IndexMap.of(problem.out.shape, tuple(first.shape), ())
                x = first.to(wide)
                result = combine(_tessellate(x, x_map, problem.x or problem.out), result)
            result = result + bias[0] if bias else result
    return _laid_out(result.to(dtype, copy=True), problem.out)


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


def _inner_run(index_map: IndexMap, big: Layout) -> float:
    """The innermost elements that are all summed or all kept. Infinite if that is all."""
    splits, run, is_summed = list(_splits(index_map)), 1, None
    for axis in reversed(memory_order(big.shape, big.strides)):
        for extent, own in zip(map(compat.size_hint, reversed(splits[axis])), (True, False, True)):
            if extent > 1 and is_summed not in (None, own):
                return run
            if extent > 1:
                run, is_summed = run * extent, own
    return math.inf


def _tessellate(src: Tensor, index_map: IndexMap, layout: Layout) -> Tensor:
    splits = list(_splits(index_map))
    tile = src.reshape([each for _, period, _ in splits for each in (1, period, 1)])
    tile = tile.double() if _needs_float64(layout, splits) else tile
    return tile.expand(_flat(splits)).reshape(index_map.extents).to(src.dtype)


def _sum_copies(terms: Tensor, problem: Reduce) -> Tensor:
    splits = list(_splits(problem.index_map))
    terms = terms.double() if _needs_float64(problem.out, splits) else terms
    shape, wide = _flat(splits), Tensors.native_dtype(problem.accumulator)
    summed = [axis for axis in range(len(shape)) if axis % 3 != 1]
    return terms.reshape(shape).sum(summed).reshape(problem.out.shape).to(wide)


def _needs_float64(sums: Layout, splits: list[Split]) -> bool:
    terms = math.prod([tiles * block for tiles, _, block in splits])
    is_short = compat.is_known(terms <= LONGEST_CPU_CHAIN)
    return sums.dtype == FLOAT32 and not sums.on_cuda and not is_short


def _laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    order = memory_order(layout.shape, layout.strides)
    if (in_order := tensor.permute(order)).is_contiguous():
        return tensor
    return in_order.contiguous().permute([order.index(axis) for axis in range(len(order))])


def _flat(splits: list[Split]) -> Shape:
    return tuple(extent for split in splits for extent in split)
