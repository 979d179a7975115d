"""The steps of a problem with modes or stretches: a regular problem for each region.

In a region's views an irregular axis becomes three: its tiles, its run of the source, and a block.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from ..._core.axis import Axis
from ..._core.index_map import IndexMap
from ..._core.layout import Layout
from ..._core.problem import Expand, Reduce
from ..._core.program import Array, Runner, Summary
from ..._core.regions import Region, gaps, regions
from . import regular
from .library import Library, along

_AXES_AT_ONCE = 3
"""Regions multiply, so any further irregular axes take another pass, by way of a temporary."""


class Views(NamedTuple):
    """Of a region of each irregular axis. The last comes first, so that splits move no other."""

    chosen: tuple[tuple[int, Axis, Region], ...]

    @property
    def adds(self) -> bool:
        return any(region.revisits for *_, region in self.chosen)

    @property
    def mirrored(self) -> tuple[int, ...]:
        """Which axes of the small view are."""
        ascending = enumerate(reversed(self.chosen))
        return tuple(index + 2 * n + 1 for n, (index, _, region) in ascending if region.mirrored)

    def problem(self, whole: Reduce | Expand) -> Reduce | Expand:
        axes = whole.index_map.axes()
        for index, _, region in self.chosen:
            kept = Axis(region.length, region.length, 0)
            axes[index : index + 1] = Axis(region.tiles, 1, 0), kept, Axis(region.repeats, 1, 0)
        index_map = IndexMap.of_axes(axes)
        small = whole.src if isinstance(whole, Expand) else whole.out
        small = self._layout(small.broadcast_to(whole.index_map.periods), is_big=False)
        if isinstance(whole, Expand):
            x, out = whole.x and self._layout(whole.x), self._layout(whole.out)
            return Expand(index_map, whole.operation, x, small, out)
        grad, weight = self._layout(whole.grad), whole.weight and self._layout(whole.weight)
        out = small.dense_like(small.dtype) if self.adds or self.mirrored else small
        return Reduce(index_map, grad, weight, out, whole.accumulate)

    def big(self, array: Array) -> Array:
        for index, axis, region in self.chosen:
            if region.tiles == 1:
                array = _split(array[along(index, region.start, region.stop)], index, 1)
            else:
                array = _split(
                    array[along(index, 0, region.tiles * axis.span)], index, region.tiles
                )
                array = array[along(index + 1, region.start, region.stop)]
            array = _split(array, index + 1, region.length)
        return array

    def small(self, array: Array) -> Array:
        for index, _, region in self.chosen:
            *others, run = along(index, region.src_start, region.src_stop)
            array = array[(*others, None, run, None)]
        return array

    def _layout(self, layout: Layout, is_big: bool = True) -> Layout:
        """That of either view. Only a GPU's own loads would care where it starts."""
        shape, strides = list(layout.shape), list(layout.strides)
        for index, axis, region in self.chosen:
            tiles, repeats = (region.tiles, region.repeats) if is_big else (1, 1)
            shape[index : index + 1] = tiles, region.length, repeats
            strides[index : index + 1] = [strides[index] * n for n in (axis.span, repeats, 1)]
        return layout._replace(shape=(*shape,), strides=(*strides,))


class Pass(NamedTuple):
    """A step. Unless it is the last, its result is a temporary."""

    problem: Reduce | Expand
    regional: tuple[tuple[Views, Reduce | Expand, tuple[Any, ...]], ...]
    """Each with its regular problem, and that one's steps."""
    zeros: tuple[tuple[slice, ...], ...]
    """The slices of the result that no region sets."""

    def summary(self) -> Summary:
        moved = sum(step.summary().bytes_moved for *_, steps in self.regional for step in steps)
        return Summary("sum", f"{len(self.regional)} regions, each block by block", moved)


def plan(problem: Reduce | Expand) -> tuple[Pass, ...]:
    return tuple(map(_plan_pass, _passes(problem)))


def _passes(problem: Reduce | Expand) -> Iterator[Reduce | Expand]:
    axes = problem.index_map.axes()
    irregular = [index for index, axis in enumerate(axes) if not axis.is_regular]
    later = irregular[_AXES_AT_ONCE:]
    kept = [(Axis(a.extent, a.extent, 0), Axis(a.period, a.period, 0)) for a in axes]
    near_big = IndexMap.of_axes([kept[i][0] if i in later else a for i, a in enumerate(axes)])
    near_src = IndexMap.of_axes([a if i in later else kept[i][1] for i, a in enumerate(axes)])
    if isinstance(problem, Expand) and later:
        halfway = problem.out.dense_like(problem.src.dtype, near_big.periods)
        yield from _passes(Expand(near_src, "copy", None, problem.src, halfway))
        yield problem._replace(index_map=near_big, src=halfway)
    elif isinstance(problem, Reduce) and (later or _would_round_twice(problem, irregular)):
        halfway = problem.grad.dense_like(problem.accumulator, near_big.periods)
        yield problem._replace(index_map=near_big, out=halfway, accumulate=False)
        yield from _passes(Reduce(near_src, halfway, None, problem.out, problem.accumulate))
    else:
        yield problem


def _would_round_twice(problem: Reduce, irregular: Sequence[int]) -> bool:
    """If its regions' sums were added up in `out` itself."""
    axes = problem.index_map.axes()
    adds = any(region.revisits for index in irregular for region in regions(axes[index]))
    return (
        bool(irregular) if problem.accumulate else adds and problem.out.dtype != problem.accumulator
    )


def _plan_pass(problem: Reduce | Expand) -> Pass:
    by_axis, zeros = [], []
    for index, axis in reversed([*enumerate(problem.index_map.axes())]):
        if not axis.is_regular:
            found = regions(axis)
            by_axis.append([(index, axis, region) for region in found])
            if isinstance(problem, Reduce):
                written = [(each.src_start, each.src_stop) for each in found if not each.revisits]
                zeros += [along(index, *gap) for gap in gaps(written, axis.period)]
            elif axis.mode == "constant":
                written = [(each.start, each.stop) for each in found]
                zeros += [along(index, *gap) for gap in gaps(written, axis.extent)]
    problems = [(views, views.problem(problem)) for views in map(Views, product(*by_axis))]
    return Pass(
        problem, tuple((views, own, regular.plan(own)) for views, own in problems), (*zeros,)
    )


def load(problem: Reduce | Expand, steps: Sequence[Pass], library: Library) -> Runner:
    """The runner must be given its `out`, and returns nothing."""
    writers = [_PassWriter(step, library) for step in steps]
    temporaries = [library.allocator(step.problem.out) for step in steps[:-1]]

    def write(first: Array, second: Array, out: Array) -> None:
        for index, writer in enumerate(writers):
            result = temporaries[index]() if index < len(temporaries) else out
            if isinstance(problem, Reduce):
                writer.reduce(first, second, result)
                first, second = result, None
            else:
                writer.expand(first if result is out else None, second, result)
                second = result

    return write


class _PassWriter:
    def __init__(self, step: Pass, library: Library) -> None:
        self._library, self._index_map, self._zeros = library, step.problem.index_map, step.zeros
        self._writers = [
            (views, regular.load(own, steps, library), library.allocator(own.out))
            for views, own, steps in step.regional
        ]

    def expand(self, x: Array | None, src: Array, out: Array) -> None:
        x, src = self._broadcast(x), src.reshape(self._index_map.periods)
        for zeros in self._zeros:
            out[zeros] = 0
        for views, write, _ in self._writers:
            run = self._library.flip(views.small(src), views.mirrored)
            write(None if x is None else views.big(x), run, views.big(out))

    def reduce(self, grad: Array, weight: Array | None, out: Array) -> None:
        weight, out = self._broadcast(weight), out.reshape(self._index_map.periods)
        for zeros in self._zeros:
            out[zeros] = 0
        for views, write, allocate in self._writers:
            run = views.small(out)
            sums = allocate() if views.adds or views.mirrored else run
            write(views.big(grad), None if weight is None else views.big(weight), sums)
            if views.adds:
                run += self._library.flip(sums, views.mirrored)
            elif views.mirrored:
                run[...] = self._library.flip(sums, views.mirrored)

    def _broadcast(self, big: Array | None) -> Array | None:
        return None if big is None else self._library.xp.broadcast_to(big, self._index_map.extents)


def _split(array: Array, index: int, count: int) -> Array:
    """A view with one axis as two, the outer one of `count`."""
    shape = array.shape
    return array.reshape((*shape[:index], count, shape[index] // count, *shape[index + 1 :]))
