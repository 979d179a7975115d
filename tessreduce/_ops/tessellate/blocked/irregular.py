"""The steps of a problem with modes or stretches: a regular problem for each region.

In a region's views an irregular axis becomes three: its tiles, its run of the source, and a block.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from tessreduce._core.layout import Layout
from tessreduce._core.program import Array, Runner, Summary

from ..axis import Axis
from ..index_map import IndexMap
from ..problems import Expand, Reduce, Source
from ..regions import Region, gaps, regions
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
        if isinstance(whole, Expand):
            (index_map, src), *bias = map(self._small_side, whole.sources)
            x, out = whole.x and self._layout(whole.x), self._layout(whole.out)
            return Expand(index_map, whole.operation, x, src, out, (), *bias)
        index_map, small = self._small_side(Source(whole.index_map, whole.out))
        grad, weight = self._layout(whole.grad), whole.weight and self._layout(whole.weight)
        out = small.dense_like(small.dtype) if self.adds or self.mirrored else small
        return Reduce(index_map, grad, weight, out, whole.accumulate)

    def _small_side(self, whole: Source) -> Source:
        axes = whole.index_map.axes()
        for index, _, region in self.chosen:
            kept = Axis(region.length, region.length, 0)
            axes[index : index + 1] = Axis(region.tiles, 1, 0), kept, Axis(region.repeats, 1, 0)
        layout = whole.layout.broadcast_to(whole.index_map.periods)
        return Source(IndexMap.of_axes(axes), self._layout(layout, is_big=False))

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
        """A source must have the period of each chosen axis, if only by broadcasting."""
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
    source: int
    """Which of an expansion's sources the temporary then stands for."""

    @property
    def parts(self) -> int:
        return 1 + len(self.regional)

    def summary(self) -> Summary:
        moved = sum(step.summary().bytes_moved for *_, steps in self.regional for step in steps)
        return Summary("sum", f"{len(self.regional)} regions, each block by block", moved)


def plan(problem: Reduce | Expand) -> tuple[Pass, ...]:
    return tuple(_expansions(problem) if isinstance(problem, Expand) else _reductions(problem))


def irregular_axes(problem: Reduce | Expand) -> dict[int, Axis]:
    """Those of any of its sources, by their index."""
    maps = (
        [s.index_map for s in problem.sources]
        if isinstance(problem, Expand)
        else [problem.index_map]
    )
    found = {i: axis for each in maps for i, axis in enumerate(each.axes()) if not axis.is_regular}
    return dict(sorted(found.items()))


def _expansions(problem: Expand, source: int = 0) -> Iterator[Pass]:
    """Two sources share regions only on an axis where they have one map, or one broadcasts."""
    irregular, sources = irregular_axes(problem), [*problem.sources]
    unshared = {
        index
        for each in sources
        for index, own in enumerate(each.index_map.axes())
        if own.period > 1 and own != irregular.get(index, own)
    }
    early = (
        _axes_near_small_side({i: axis for i, axis in irregular.items() if i not in unshared})
        | unshared
    )
    for number, (index_map, layout) in enumerate(sources):
        near_src, near_big = _cut(index_map, early)
        if near_big != index_map._replace(src_shape=index_map.periods):
            halfway = problem.out.dense_like(layout.dtype, near_big.periods)
            yield from _expansions(Expand(near_src, "copy", None, layout, halfway), source + number)
            sources[number] = Source(near_big, halfway)
    (index_map, src), *bias = sources
    last = problem._replace(index_map=index_map, src=src, bias=bias[0] if bias else None)
    yield _plan_pass(last, source)


def _reductions(problem: Reduce) -> Iterator[Pass]:
    irregular = irregular_axes(problem)
    late = _axes_near_small_side(irregular)
    if late or _would_round_twice(problem, irregular):
        near_src, near_big = _cut(problem.index_map, late)
        halfway = problem.grad.dense_like(problem.accumulator, near_big.periods)
        yield _plan_pass(problem._replace(index_map=near_big, out=halfway, accumulate=False))
        yield from _reductions(Reduce(near_src, halfway, None, problem.out, problem.accumulate))
    else:
        yield _plan_pass(problem)


def _axes_near_small_side(irregular: Mapping[int, Axis]) -> set[int]:
    """The irregular axes that are too many for one pass.

    They are those that grow least, so that no temporary is larger than both ends of the map.
    """
    by_growth = sorted(irregular, key=lambda i: irregular[i].extent / max(irregular[i].period, 1))
    return set(by_growth[:-_AXES_AT_ONCE])


def _cut(index_map: IndexMap, near_source: set[int]) -> tuple[IndexMap, IndexMap]:
    """The map as two, the one next to the source first. That one also makes any plain crops."""
    halves = []
    for index, axis in enumerate(index_map.axes()):
        crops = near_source and axis.is_regular and axis.extent < axis.period
        if (index in near_source and (axis.period > 1 or not axis.is_regular)) or crops:
            halves.append((axis, Axis(axis.extent, axis.extent, 0)))
        else:
            halves.append((Axis(axis.period, axis.period, 0), axis))
    near_src, near_big = zip(*halves)
    return IndexMap.of_axes([*near_src]), IndexMap.of_axes([*near_big])


def _would_round_twice(problem: Reduce, irregular: Mapping[int, Axis]) -> bool:
    """If its regions' sums were added up in `out` itself."""
    adds = any(region.revisits for axis in irregular.values() for region in regions(axis))
    return (
        bool(irregular) if problem.accumulate else adds and problem.out.dtype != problem.accumulator
    )


def _plan_pass(problem: Reduce | Expand, source: int = 0) -> Pass:
    by_axis, zeros = [], []
    for index, axis in reversed(irregular_axes(problem).items()):
        found = regions(axis)
        by_axis.append([(index, axis, region) for region in found])
        if isinstance(problem, Reduce):
            written = [(each.src_start, each.src_stop) for each in found if not each.revisits]
            zeros += [along(index, *gap) for gap in gaps(written, axis.period)]
        elif axis.mode == "constant":
            written = [(each.start, each.stop) for each in found]
            zeros += [along(index, *gap) for gap in gaps(written, axis.extent)]
    problems = [(views, views.problem(problem)) for views in map(Views, product(*by_axis))]
    regional = tuple((views, own, regular.plan(own)) for views, own in problems)
    return Pass(problem, regional, (*zeros,), source)


def load(problem: Reduce | Expand, steps: Sequence[Pass], library: Library) -> Runner:
    """The runner must be given its `out`, and returns nothing."""
    *earlier, last = [_PassWriter(step, library) for step in steps]
    temporaries = [library.allocator(step.problem.out) for step in steps[:-1]]

    def reduce(grad: Array, weight: Array | None, out: Array) -> None:
        for writer, allocate in zip(earlier, temporaries):
            writer.reduce(grad, weight, halfway := allocate())
            grad, weight = halfway, None
        last.reduce(grad, weight, out)

    def expand(x: Array | None, *rest: Array) -> None:
        *sources, out = rest
        for step, writer, allocate in zip(steps, earlier, temporaries):
            writer.expand(None, [sources[step.source]], halfway := allocate())
            sources[step.source] = halfway
        last.expand(x, sources, out)

    return reduce if isinstance(problem, Reduce) else expand


class _PassWriter:
    def __init__(self, step: Pass, library: Library) -> None:
        self._library, self._index_map, self._zeros = library, step.problem.index_map, step.zeros
        self._writers = [
            (views, regular.load(own, steps, library), library.allocator(own.out))
            for views, own, steps in step.regional
        ]
        shared = {index: axis.period for index, axis in irregular_axes(step.problem).items()}
        sources = step.problem.sources if isinstance(step.problem, Expand) else ()
        self._source_shapes = [
            (periods, tuple([shared.get(*each) for each in enumerate(periods)]))
            for periods in (each.index_map.periods for each in sources)
        ]

    def expand(self, x: Array | None, sources: Sequence[Array], out: Array) -> None:
        library, x = self._library, self._broadcast(x)
        sources = [
            source.reshape(own) if own == shared else library.xp.broadcast_to(source, shared)
            for source, (own, shared) in zip(sources, self._source_shapes)
        ]
        for zeros in self._zeros:
            out[zeros] = 0
        for views, write, _ in self._writers:
            runs = [library.flip(views.small(source), views.mirrored) for source in sources]
            write(None if x is None else views.big(x), *runs, views.big(out))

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
