"""Reduces NumPy, CuPy and PyTorch arrays block by block."""

from collections.abc import Iterator

from tessreduce._core.program import Array

from ..problems import Reduce
from .blocks import Index
from .library import Library, along, corner
from .sums import MOST_TERMS, ReduceStep, Sum


class Reducer:
    """Runs a `ReduceStep`. A block that needs no work is a view of `grad`, and is never written."""

    def __init__(self, problem: Reduce, step: ReduceStep, library: Library) -> None:
        self._library = library
        self._index_map = problem.index_map
        self._accumulate = problem.accumulate
        self._accumulator = library.native_dtype(problem.accumulator)
        self._sums = step.sums
        self._sum_by = {
            "in turn": library.sum_in_turn,
            "wide": library.sum_wide,
            "pairwise": library.sum_pairwise,
        }
        self._blocking = blocking = step.blocking
        self._extents, self._periods = blocking.extents, blocking.periods
        self._is_one_block = all(a.period <= a.length == a.extent for a in blocking.axes)
        self._rolls = blocking.rolls

    def __call__(self, grad: Array, weight: Array | None, out: Array) -> None:
        library, blocking = self._library, self._blocking
        out = library.merged(out.reshape(self._index_map.periods), blocking, self._periods)
        grad = library.merged(grad, blocking, self._extents)
        if weight is not None:
            weight = library.xp.broadcast_to(weight, self._index_map.extents)
            weight = library.merged(weight, blocking, self._extents)
        if self._is_one_block:
            self._store(out, self._reduce_block(grad, weight))
            return
        for window, blocks in blocking.windows():
            self._store(out[window], self._reduce_blocks(grad, weight, blocks))

    def _reduce_blocks(self, grad: Array, weight: Array | None, blocks: list[Index]) -> Array:
        if len(blocks) > MOST_TERMS:
            halves = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
            return self._add_up(self._reduce_blocks(grad, weight, half) for half in halves)
        return self._add_up(
            self._reduce_block(grad[block], None if weight is None else weight[block])
            for block in blocks
        )

    def _reduce_block(self, grad: Array, weight: Array | None) -> Array:
        library, accumulator = self._library, self._accumulator
        terms = library.cast(grad, accumulator)
        if weight is not None:
            products = library.empty(terms.shape, accumulator)
            terms = library.xp.multiply(terms, library.cast(weight, accumulator), out=products)
        for step in self._sums:
            terms = self._sum_tiles(terms, step, is_scratch=terms is not grad)
        return terms

    def _sum_tiles(self, array: Array, step: Sum, is_scratch: bool) -> Array:
        axis, period, _, method = step
        shape = array.shape
        if shape[axis] <= period:
            return array
        tiles, ragged = divmod(shape[axis], period)
        whole = array[along(axis, 0, tiles * period)] if ragged else array
        if tiles == 1 and is_scratch:
            total = whole
        elif method == "slices":
            starts = range(0, shape[axis], period)
            return self._add_up(array[along(axis, start, start + period)] for start in starts)
        else:
            split = whole.reshape((*shape[:axis], tiles, period, *shape[axis + 1 :]))
            total = self._sum_by[method](split, axis)
        if ragged:
            _add_to_corner(total, array[along(axis, tiles * period, None)])
        return total

    def _add_up(self, parts: Iterator[Array]) -> Array:
        """No part is larger than the first."""
        first, second = next(parts), next(parts, None)
        if second is None:
            return first
        if second.shape == first.shape:
            total = first + second
        else:
            total = self._library.copy(first, self._accumulator)
            _add_to_corner(total, second)
        for part in parts:
            _add_to_corner(total, part)
        return total

    def _store(self, target: Array, total: Array) -> None:
        for axis, shift in self._rolls:
            total = self._library.roll(total, axis, shift)
        if self._accumulate:
            total = total + self._library.cast(target, self._accumulator)
        self._library.store(target, total)


def _add_to_corner(total: Array, part: Array) -> None:
    covered = total if part.shape == total.shape else total[corner(part.shape)]
    covered += part
