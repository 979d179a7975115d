"""Tessellates NumPy, CuPy and PyTorch arrays block by block."""

from typing import NamedTuple

from ..._core.layout import Shape
from ..._core.problem import Expand
from ..._core.program import Array
from .blocks import Blocking, cut_into_blocks
from .library import Library, along, corner

SHORT_ROW = 32
"""Broadcasting along a shorter row than this takes longer than reading the row from the cache."""


class ExpandStep(NamedTuple):
    """Each window of the source is tiled to a `pattern`, which serves for all of its blocks."""

    blocking: Blocking
    pattern: Shape
    """Broadcasts to a block."""


def plan_expand(problem: Expand) -> ExpandStep:
    big = [problem.out, problem.x] if problem.x else [problem.out]
    blocking = cut_into_blocks(problem.index_map, problem.src, big)
    pattern = [1 if axis.period == 1 else axis.length for axis in blocking.axes]
    is_reused = any(axis.extent > max(axis.length, axis.period) for axis in blocking.axes)
    if is_reused and blocking.block_shape[-1] < SHORT_ROW:
        pattern[-1] = blocking.block_shape[-1]
    return ExpandStep(blocking, tuple(pattern))


class Expander:
    """Runs an `ExpandStep`."""

    def __init__(self, problem: Expand, step: ExpandStep, library: Library) -> None:
        self._library = library
        self._index_map = problem.index_map
        self._operation = problem.operation
        self._dtype = library.arithmetic_dtype(problem.out.dtype)
        self._is_integer = problem.out.dtype.kind == "integer"
        self._blocking = blocking = step.blocking
        self._extents, self._periods = blocking.extents, blocking.periods
        self._rolls = blocking.rolls
        lengths = enumerate(zip(step.pattern, blocking.periods))
        self._repeats = [(axis, length) for axis, (length, period) in lengths if length > period]

    def __call__(self, x: Array | None, src: Array, out: Array) -> None:
        library, blocking = self._library, self._blocking
        out = library.merged(out, blocking, self._extents)
        src = library.merged(src.reshape(self._index_map.periods), blocking, self._periods)
        if x is not None:
            x = library.xp.broadcast_to(x, self._index_map.extents)
            x = library.merged(x, blocking, self._extents)
            if self._is_integer and out.dtype != self._dtype:
                out, x = out.view(self._dtype), x.view(self._dtype)
        for window, blocks in blocking.windows():
            pattern = self._pattern(library.cast(src[window], out.dtype))
            for block in blocks:
                target = out[block]
                tiled = pattern[corner(target.shape)]
                if x is None:
                    target[...] = tiled
                else:
                    getattr(library.xp, self._operation)(x[block], tiled, out=target)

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
