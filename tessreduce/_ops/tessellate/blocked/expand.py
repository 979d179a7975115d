"""Tessellates NumPy, CuPy and PyTorch arrays block by block."""

from typing import NamedTuple

from tessreduce._core.layout import Shape
from tessreduce._core.program import Array

from ..problems import Expand
from .blocks import Blocking, cut_into_blocks
from .library import Library, along, corner

SHORT_ROW = 32
"""Broadcasting along a shorter row than this takes longer than reading the row from the cache."""


class ExpandStep(NamedTuple):
    """Each window of the source is tiled to a `pattern`, which serves for all of its blocks.

    A bias is read as `x` is, so one that does more than broadcast is first copied to the big shape.
    """

    blocking: Blocking
    pattern: Shape
    """Broadcasts to a block."""
    bias_copy: Expand | None = None


def plan_expand(problem: Expand) -> ExpandStep:
    big, bias_copy = [problem.out, problem.x] if problem.x else [problem.out], None
    if problem.bias:
        index_map, bias = problem.bias
        if not index_map.only_broadcasts:
            out = problem.out
            copy = out if bias.dtype == out.dtype else out.dense_like(bias.dtype)
            bias_copy = Expand(index_map, "copy", None, bias, copy)
        big.append(bias_copy.out if bias_copy else bias.broadcast_to(index_map.extents))
    blocking = cut_into_blocks(problem.index_map, problem.src, big)
    pattern = [1 if axis.period == 1 else axis.length for axis in blocking.axes]
    is_reused = any(axis.extent > max(axis.length, axis.period) for axis in blocking.axes)
    if is_reused and blocking.block_shape[-1] < SHORT_ROW:
        pattern[-1] = blocking.block_shape[-1]
    return ExpandStep(blocking, tuple(pattern), bias_copy)


class Expander:
    """Runs an `ExpandStep`."""

    def __init__(self, problem: Expand, step: ExpandStep, library: Library) -> None:
        self._library = library
        self._index_map = problem.index_map
        self._operation = library.xp.add if problem.operation == "add" else library.xp.multiply
        result, wide = problem.out.dtype, problem.accumulator
        # Integers wrap, and libraries round one operation on equal dtypes correctly.
        if wide.kind == "integer" or (not problem.bias and set(problem.dtypes) == {result}):
            wide = result
        self._dtype = library.arithmetic_dtype(wide)
        self._works_in_out = wide == result and not step.bias_copy
        self._bias_copy = copy = step.bias_copy
        self._copies_into_out = copy and copy.out == problem.out
        self._copy_bias = copy and Expander(copy, plan_expand(copy), library)
        self._blocking = blocking = step.blocking
        self._extents, self._periods = blocking.extents, blocking.periods
        self._rolls = blocking.rolls
        lengths = enumerate(zip(step.pattern, blocking.periods))
        self._repeats = [(axis, length) for axis, (length, period) in lengths if length > period]

    def __call__(self, x: Array | None, src: Array, *rest: Array) -> None:
        library, blocking, (*bias, out) = self._library, self._blocking, rest
        if self._bias_copy and self._copy_bias:
            copy = out if self._copies_into_out else library.allocator(self._bias_copy.out)()
            self._copy_bias(None, bias[0], copy)
            bias = [copy]
        big = [self._merged(each) for each in (x, *bias) if each is not None]
        out = library.as_signed(library.merged(out, blocking, self._extents))
        src = library.merged(src.reshape(self._index_map.periods), blocking, self._periods)
        for window, blocks in blocking.windows():
            pattern = self._pattern(library.cast(src[window], self._dtype))
            for block in blocks:
                target = out[block]
                self._write(target, pattern[corner(target.shape)], *[each[block] for each in big])

    def _merged(self, big: Array) -> Array:
        big = self._library.xp.broadcast_to(big, self._index_map.extents)
        return self._library.merged(big, self._blocking, self._extents)

    def _write(self, target: Array, src: Array, x: Array = None, bias: Array = None) -> None:
        library, dtype = self._library, self._dtype
        if x is None:
            target[...] = src
            return
        result = target if self._works_in_out else library.empty(target.shape, dtype)
        self._operation(library.cast(x, dtype), src, out=result)
        if bias is not None:
            result += library.cast(bias, dtype)
        if result is not target:
            library.store(target, result)

    def _pattern(self, window: Array) -> Array:
        for axis, shift in self._rolls:
            window = self._library.roll(window, axis, -shift)
        for axis, length in reversed(self._repeats):
            window = self._repeat(window, axis, length)
        return window

    def _repeat(self, array: Array, axis: int, length: int) -> Array:
        """By doubling, which makes long runs of even the narrowest period."""
        shape = array.shape
        result = self._library.empty((*shape[:axis], length, *shape[axis + 1 :]), array.dtype)
        filled = shape[axis]
        result[along(axis, 0, filled)] = array
        while filled < length:
            count = min(filled, length - filled)
            result[along(axis, filled, filled + count)] = result[along(axis, 0, count)]
            filled += count
        return result
