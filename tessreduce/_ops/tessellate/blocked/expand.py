"""Tessellates NumPy, CuPy and PyTorch arrays, chunk by chunk or as one broadcast."""

from typing import NamedTuple

from tessreduce._core.layout import Shape
from tessreduce._core.program import Array, Runner

from ..problems import Expand
from ..tuning import Tuning
from .chunks import Chunking, cut_into_chunks
from .library import Library, along, corner


class ExpandStep(NamedTuple):
    """Each slice of the source is tiled once, to a pattern that broadcasts to all of its chunks.

    A bias is read as `x` is, so one that does more than broadcast is first copied to the big shape.
    """

    chunking: Chunking
    pattern_shape: Shape
    bias_copy: Expand | None = None


def plan_expand(problem: Expand, tuning: Tuning) -> ExpandStep:
    big, bias_copy = [problem.out, problem.x] if problem.x else [problem.out], None
    if problem.bias:
        index_map, bias = problem.bias
        if not index_map.only_broadcasts:
            out = problem.out
            copy = out if bias.dtype == out.dtype else out.dense_like(bias.dtype)
            bias_copy = Expand(index_map, "copy", None, bias, copy)
        big.append(bias_copy.out if bias_copy else bias.broadcast_to(index_map.extents))
    chunking = cut_into_chunks(problem.index_map, problem.src, big, tuning)
    pattern = [1 if axis.period == 1 else axis.length for axis in chunking.axes]
    is_reused = any(axis.extent > max(axis.length, axis.period) for axis in chunking.axes)
    if is_reused and chunking.chunk_shape[-1] < tuning.blocked_min_broadcast_row:
        pattern[-1] = chunking.chunk_shape[-1]
    return ExpandStep(chunking, tuple(pattern), bias_copy)


class Expander:
    def __init__(self, problem: Expand, step: ExpandStep, library: Library) -> None:
        self._library, self._index_map = library, problem.index_map
        self._operation = library.xp.add if problem.operation == "add" else library.xp.multiply
        result, wide = problem.out.dtype, problem.accumulator
        # Integers wrap, and libraries round one operation on equal dtypes correctly.
        if wide.kind == "integer" or (not problem.bias and set(problem.dtypes) == {result}):
            wide = result
        self._dtype = library.arithmetic_dtype(wide)
        self._works_in_out = wide == result and not step.bias_copy
        copy = step.bias_copy
        self._allocate_bias = copy and copy.out != problem.out and library.allocator(copy.out)
        self._copy_bias = copy and Expander(copy, plan_expand(copy, library.tuning), library)
        self._chunking = chunking = step.chunking
        self._rolls = chunking.rolls
        lengths = enumerate(zip(step.pattern_shape, chunking.periods))
        self._repeats = [(axis, length) for axis, (length, period) in lengths if length > period]

    def __call__(self, x: Array | None, src: Array, *rest: Array) -> None:
        library, chunking, (*bias, out) = self._library, self._chunking, rest
        if self._copy_bias:
            copy = self._allocate_bias() if self._allocate_bias else out
            self._copy_bias(None, bias[0], copy)
            bias = [copy]
        big = [library.broadcast(a, self._index_map.extents) for a in (x, *bias) if a is not None]
        big = [library.merged(each, chunking, chunking.extents) for each in big]
        out = library.as_signed(library.merged(out, chunking, chunking.extents))
        src = library.merged(src.reshape(self._index_map.periods), chunking, chunking.periods)
        for small_slice, chunks in chunking.slices():
            pattern = self._pattern(library.cast(src[small_slice], self._dtype))
            for chunk in chunks:
                target = out[chunk]
                self._write(target, pattern[corner(target.shape)], *[each[chunk] for each in big])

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

    def _pattern(self, src: Array) -> Array:
        for axis, shift in self._rolls:
            src = self._library.roll(src, axis, -shift)
        for axis, length in reversed(self._repeats):
            src = self._repeat(src, axis, length)
        return src

    def _repeat(self, array: Array, axis: int, length: int) -> Array:
        """Tile by doubling, so that even the narrowest period is copied in long runs."""
        shape = array.shape
        result = self._library.empty((*shape[:axis], length, *shape[axis + 1 :]), array.dtype)
        filled = shape[axis]
        result[along(axis, 0, filled)] = array
        while filled < length:
            count = min(filled, length - filled)
            result[along(axis, filled, filled + count)] = result[along(axis, 0, count)]
            filled += count
        return result


class BroadcastStep(NamedTuple):
    """One library call on a CPU, with each axis of `chunking` split into tiles and a period."""

    chunking: Chunking
    big_shape: Shape
    small_shape: Shape


def plan_broadcast(problem: Expand, tuning: Tuning) -> BroadcastStep | None:
    """Return None if the problem needs casts, shifts or ragged tiles, or has short rows."""
    out, bias = problem.out, problem.bias
    if set(problem.dtypes) != {out.dtype} or (problem.x and out.dtype.kind != "float"):
        return None
    if out.device != "cpu" or (bias and not bias.index_map.only_broadcasts):
        return None
    big = [each for each in (out, problem.x, bias and bias.layout.broadcast_to(out.shape)) if each]
    chunking = cut_into_chunks(problem.index_map, problem.src, big, tuning, out.size)
    if any(axis.shift or axis.extent % axis.period for axis in chunking.axes):
        return None
    modes = [pair for a in chunking.axes for pair in ((a.extent // a.period, 1), (a.period,) * 2)]
    big_shape, small_shape = zip(*[mode for mode in modes if mode[0] > 1] or [(1, 1)])
    if big_shape[-1] < tuning.blocked_min_broadcast_row and big_shape != small_shape:
        return None
    if bias and small_shape[-1] == 1:  # With a bias, only rows along which `src` varies are fast.
        return None
    return BroadcastStep(chunking, big_shape, small_shape)


def load_broadcast(problem: Expand, step: BroadcastStep, library: Library) -> Runner:
    if problem.bias and not library.addcmul:  # Two passes are faster over chunks that stay cached.
        return Expander(problem, plan_expand(problem, library.tuning), library)
    index_map, (chunking, big_shape, small_shape) = problem.index_map, step

    def write(x: Array | None, src: Array, *rest: Array) -> None:
        src = library.merged(src.reshape(index_map.periods), chunking, small_shape)
        out = library.merged(rest[-1], chunking, big_shape)
        if x is None:
            out[...] = src
            return
        big = [library.broadcast(each, index_map.extents) for each in (x, *rest[:-1])]
        x, *bias = (library.merged(each, chunking, big_shape) for each in big)
        operation = library.addcmul if bias else getattr(library.xp, problem.operation)
        operation(*bias, x, src, out=out)

    return write
