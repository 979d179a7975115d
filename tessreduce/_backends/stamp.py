"""Tessellates NumPy, CuPy and PyTorch arrays block by block."""

from .._frameworks.base import Array, BufferFramework
from .._planner.array_api import Stamp
from .._problem import Spread
from .library import Library, along, corner


class Stamper:
    """Runs a `Stamp`."""

    def __init__(self, problem: Spread, stamp: Stamp, framework: BufferFramework) -> None:
        self._library = library = Library(framework, problem.out.device)
        self._tiling = problem.tiling
        self._operation = problem.operation
        self._dtype = library.arithmetic_dtype(problem.out.dtype)
        self._is_integer = problem.out.dtype.kind == "integer"
        self._blocking = blocking = stamp.blocking
        self._extents, self._periods = blocking.extents, blocking.periods
        self._rolls = [(axis, -cut.roll) for axis, cut in enumerate(blocking.cuts) if cut.roll]
        lengths = enumerate(zip(stamp.pattern, blocking.periods))
        self._repeats = [(axis, length) for axis, (length, period) in lengths if length > period]

    def __call__(self, out: Array, src: Array, x: Array | None) -> None:
        library, blocking = self._library, self._blocking
        out = library.merged(out, blocking, self._extents)
        src = library.merged(src.reshape(self._tiling.periods), blocking, self._periods)
        if x is not None:
            x = library.xp.broadcast_to(x, self._tiling.extents)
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
            window = self._library.roll(window, axis, shift)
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
