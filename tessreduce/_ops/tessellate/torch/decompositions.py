"""An operator in PyTorch's own operations, which a compiler can fuse with their neighbours.

Derivatives are taken above this file, so every gradient is one product or sum, rounded once.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.dtypes import FLOAT32, FLOAT64, DType, accumulator
from tessreduce._core.layout import Layout, memory_order
from tessreduce._core.symbols import symbols_in
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.tensors import Tensors, empty

from .. import tuning
from ..index_map import IndexMap, is_plainly
from ..problems import Expand, Reduce, Unbroadcast
from . import indexing

AnyProblem = Reduce | Expand | Unbroadcast
Split = tuple[int, int, int]
"""An axis is split into whole tiles, the source's extent, and whole blocks."""

_IS_SUMMED = True, False, True


def suits_compiler(problem: AnyProblem) -> bool:
    """It adds no guard, so one graph still serves every shape that the operator would."""
    big, maps, dtypes = _parts(problem)
    wide = accumulator(*dtypes)
    # A compiler has no complex arithmetic, rounds float64 to a half type twice, and picks the order
    # of a sum by timing.
    if wide.kind != "float" or (wide == FLOAT64 and any(dtype.is_half for dtype in dtypes)):
        return False
    if any(dtype.is_float8 for dtype in dtypes):  # Whether it can read one depends on the GPU.
        return False
    is_named = isinstance(problem, Reduce) and problem.backends != "auto"
    if is_named or torch.are_deterministic_algorithms_enabled():
        return False
    depends_on_data = any(map(compat.depends_on_data, symbols_in(problem)))
    if depends_on_data or not all(map(_has_whole_views, maps)):
        return False
    limits = tuning.TUNING
    if not big.on_cuda or compat.size_hint(big.nbytes) < limits.inductor_any_run_bytes:
        return True
    return all(_inner_run(_splits(each), big)[0] >= limits.inductor_min_run for each in maps)


def run(problem: AnyProblem, first: Any, second: Any, bias: Any = None) -> Tensor:
    """Only the second operand is widened, and promotion does the rest. A compiler would keep a
    widened gradient in memory for its several uses."""
    (big, maps, dtypes), out = _parts(problem), problem.out
    wide = Tensors.native_dtype(accumulator(*dtypes))
    if first is not None and (first.element_size() == 1 or not first.is_floating_point()):
        first = first.to(wide)  # PyTorch promotes neither float8 nor its wider unsigned types.
    if isinstance(problem, Reduce):
        terms = first if second is None else first * second.to(wide).expand(big.shape)
        result = _sum_copies(terms, problem.index_map, big, out.dtype, wide)
    else:
        result = _tessellate(second.to(wide), problem.index_map)
        if first is not None:
            adds = isinstance(problem, Expand) and problem.operation == "add"
            result = first + result if adds else first * result
        if bias is not None:
            result = result + _tessellate(bias, maps[1])
        if isinstance(problem, Unbroadcast):
            to_out = IndexMap.of(big.shape, out.shape)
            result = _sum_copies(result, to_out, big, out.dtype, wide)
    if result.permute(memory_order(out.shape, out.strides)).is_contiguous():
        return result.to(Tensors.native_dtype(out.dtype), copy=True)
    return empty(out).copy_(result)


def _parts(problem: AnyProblem) -> tuple[Layout, list[IndexMap], list[DType]]:
    """Return the big tensor, each source's map, and every dtype."""
    if isinstance(problem, Expand):
        maps = [source.index_map for source in problem.sources]
        return problem.out, maps, [problem.out.dtype, *problem.dtypes]
    factor = problem.weight if isinstance(problem, Reduce) else problem.src
    dtypes = [each.dtype for each in (problem.grad, factor, problem.out) if each]
    return problem.grad, [problem.index_map], dtypes


def _has_whole_views(index_map: IndexMap) -> bool:
    """Tiles and blocks must be of fixed sizes: Inductor can fail on views of symbolic ones."""
    if index_map.is_shifted or set(index_map.modes) - {"wrap"}:
        return False
    return all(
        not is_plainly(extent, 0)
        and (_broadcasts(split) or all(type(each) is int for each in split))
        and compat.is_known(math.prod(split) == extent)
        for extent, split in zip(index_map.extents, _splits(index_map))
    )


def _broadcasts(split: Split) -> bool:
    tiles, period, block = split
    return is_plainly(period, 1) or is_plainly(tiles * block, 1)


def _splits(index_map: IndexMap) -> Iterator[Split]:
    for axis in index_map.axes():
        blocks = axis.period * axis.stretch
        if is_plainly(blocks, 0) or compat.is_known(axis.extent == blocks):
            yield 1, axis.period, axis.stretch
        else:
            yield axis.extent // blocks, axis.period, axis.stretch


def _inner_run(splits: Iterable[Split], big: Layout) -> tuple[float, bool]:
    """Return how many innermost elements are all summed or all kept, and whether summed.

    If that is all of them, the run is infinite.
    """
    by_axis = [*splits]
    order = reversed(memory_order(big.shape, big.strides))
    modes = [pair for axis in order for pair in zip(by_axis[axis][::-1], _IS_SUMMED)]
    hints = [(hint, is_summed) for n, is_summed in modes if (hint := compat.size_hint(n)) > 1]
    runs = [(math.prod(n for n, _ in run), key) for key, run in groupby(hints, itemgetter(1))]
    return runs[0] if len(runs) > 1 else (math.inf, True)


def _tessellate(src: Tensor, index_map: IndexMap) -> Tensor:
    if not _has_whole_views(index_map):
        return indexing.gather(src, index_map)
    splits = [*_splits(index_map)]
    if all(map(_broadcasts, splits)):
        return src.expand(index_map.extents)
    tile = src.reshape([n for _, period, _ in splits for n in (1, period, 1)])
    return tile.expand([*chain(*splits)]).reshape(index_map.extents)


def _sum_copies(terms: Tensor, index_map: IndexMap, big: Layout, dtype: DType, wide: Any) -> Tensor:
    if not _has_whole_views(index_map):
        return indexing.scatter_add(terms, index_map)
    splits = [*_splits(index_map)]
    modes = [m for split in splits for m in zip(split, _IS_SUMMED) if not is_plainly(m[0], 1)]
    if summed := [axis for axis, (_, is_summed) in enumerate(modes) if is_summed]:
        wide = torch.float64 if dtype == FLOAT32 and _is_too_long(splits, big) else wide
        terms = terms.reshape([extent for extent, _ in modes]).sum(summed, keepdim=True, dtype=wide)
    return terms.reshape(index_map.src_shape)


def _is_too_long(splits: list[Split], big: Layout) -> bool:
    if big.on_cuda or _inner_run(splits, big)[1]:
        return False
    terms = math.prod([tiles * block for tiles, _, block in splits])
    sums = compat.size_hint(math.prod([period for _, period, _ in splits]))
    is_short = compat.is_known(terms <= tuning.TUNING.inductor_cpu_long_sum)
    return sums < tuning.TUNING.inductor_cpu_few_sums and not is_short
