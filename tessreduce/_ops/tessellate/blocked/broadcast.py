"""Tessellates on a CPU with one of the library's operations, where views make that a broadcast."""

from typing import NamedTuple

from tessreduce._core.layout import Shape
from tessreduce._core.program import Array, Runner

from ..problems import Expand
from .blocks import Blocking, cut_into_blocks
from .expand import SHORT_ROW, Expander, plan_expand
from .library import Library


class BroadcastStep(NamedTuple):
    """Each axis of the `blocking` is viewed as its tiles and its period."""

    blocking: Blocking
    big_shape: Shape
    small_shape: Shape


def plan_broadcast(problem: Expand) -> BroadcastStep | None:
    """None where it would take casts, more than whole tiles, or short rows."""
    out, bias = problem.out, problem.bias
    has_one_dtype = set(problem.dtypes) == {out.dtype} and (
        not problem.x or out.dtype.kind == "float"
    )
    if out.device != "cpu" or not has_one_dtype or (bias and not bias.index_map.only_broadcasts):
        return None
    big = [each for each in (out, problem.x, bias and bias.layout.broadcast_to(out.shape)) if each]
    blocking = cut_into_blocks(problem.index_map, problem.src, big, out.size)
    if any(axis.shift or axis.extent % axis.period for axis in blocking.axes):
        return None
    modes = [pair for a in blocking.axes for pair in ((a.extent // a.period, 1), (a.period,) * 2)]
    big_shape, small_shape = zip(*[mode for mode in modes if mode[0] > 1] or [(1, 1)])
    if big_shape[-1] < SHORT_ROW and big_shape != small_shape:
        return None
    # With a bias, only rows along which `src` varies are fast.
    return (
        None if bias and small_shape[-1] == 1 else BroadcastStep(blocking, big_shape, small_shape)
    )


class Broadcaster:
    """Runs a `BroadcastStep`."""

    def __init__(self, problem: Expand, step: BroadcastStep, library: Library) -> None:
        self._problem, self._step, self._library = problem, step, library

    def __call__(self, x: Array | None, src: Array, *rest: Array) -> None:
        library, index_map = self._library, self._problem.index_map
        blocking, big_shape, small_shape = self._step
        src = library.merged(src.reshape(index_map.periods), blocking, small_shape)
        out = library.merged(rest[-1], blocking, big_shape)
        if x is None:
            out[...] = src
            return
        big = [library.xp.broadcast_to(each, index_map.extents) for each in (x, *rest[:-1])]
        x, *bias = (library.merged(each, blocking, big_shape) for each in big)
        operation = library.addcmul if bias else getattr(library.xp, self._problem.operation)
        operation(*bias, x, src, out=out)


def load_broadcast(problem: Expand, step: BroadcastStep, library: Library) -> Runner:
    """Without an `addcmul`, two passes over blocks that stay in the cache beat two over it all."""
    if problem.bias and not library.addcmul:
        return Expander(problem, plan_expand(problem), library)
    return Broadcaster(problem, step, library)
