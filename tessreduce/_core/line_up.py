"""Lines a call's two shapes up as an index map, or says why they do not fit."""

import math
from collections.abc import Mapping
from itertools import dropwhile
from operator import eq, ge
from typing import Any, NamedTuple

from .arguments import TILING, Formula
from .axis import Axis
from .errors import shown
from .index_map import IndexMap, is_plainly
from .layout import MAX_RANK, MAX_SIZE, Shape, ceil_div, known_size, pad_rank
from .symbolic import Assumption, deferred


def map_for_backward(grad: Shape, src_dims: Shape, batch_dims: int, formula: Formula) -> IndexMap:
    check_extents("src_dims", src_dims)
    _check_batch_dims(batch_dims, "grad", grad)
    if batch_dims + len(src_dims) > len(grad):
        raise ValueError(
            f"src_dims {shown(src_dims)} has {count_axes(len(src_dims))} but grad {grad} has "
            f"{len(grad) - batch_dims}{_after(batch_dims)}; drop an entry or reshape grad"
        )
    names = _Names("grad", grad, "src_dims", src_dims)
    return _line_up(grad, grad[:batch_dims] + src_dims, batch_dims, formula, names)


def map_for_forward(
    src: Shape,
    dims: Shape,
    batch_dims: int,
    formula: Formula,
    called: tuple[str, str] = ("dims", "src"),
) -> IndexMap:
    """`called` is what the caller knows `dims` and `src` as."""
    check_extents("dims", dims)
    _check_batch_dims(batch_dims, "src", src)
    if len(src) > batch_dims + len(dims):
        raise ValueError(
            f"src {src} has {count_axes(len(src) - batch_dims)}{_after(batch_dims)} but "
            f"dims {shown(dims)} has {len(dims)}; give dims an entry for each axis, or reshape src"
        )
    names = _Names(called[0], dims, called[1], src)
    return _line_up(src[:batch_dims] + dims, src, batch_dims, formula, names)


def map_for_operator(big: Shape, source: Shape, formula: Formula) -> IndexMap:
    """Any map that can be run. Whether it is a likely mistake was for its public call to say."""
    check_extents("shape", big + source)
    names = _Names("the big tensor", big, "the source", source)
    if len(source) > len(big):
        raise ValueError(f"{names.both()} has more axes; give the big tensor as many")
    return _index_map(big, source, _in_tuples(formula, len(source), names), names)


def maps_for_layer(
    x: Shape, sources: Mapping[str, Shape], formula: Formula, tiled_axes: Shape | None
) -> list[IndexMap]:
    """For `add`, `multiply` and `affine`: each source lines up with `x` on its own."""
    rank = max(len(x), *map(len, sources.values()))
    declared = tiled_axes and tuple(distinct_axes("tiled_axes", tiled_axes, "the result", rank))
    extents = x
    lined_up: list[tuple[Shape, tuple[Any, ...], _Names]] = []
    for name, source in sources.items():
        names = _Names("x", x, name, source)
        parts = _in_tuples(formula, len(source), names)
        own = _layer_extents(pad_rank(parts[2], rank), declared, names, takes_stretch=name == "src")
        extents = _in_common(extents, own, sources) if lined_up else own
        lined_up.append((source, parts, names))
    return [_index_map(extents, *each, refuses_crops=tiled_axes is None) for each in lined_up]


def assumptions_of(maps: Mapping[str, IndexMap]) -> tuple[Assumption, ...]:
    """What `maps_for_layer` took for granted in making these maps with no `tiled_axes`."""
    return tuple(
        Assumption(index, name, axis.extent * axis.stretch, axis.period)
        for name, index_map in maps.items()
        for index, axis in enumerate(index_map.axes())
        if not (type(axis.extent) is type(axis.stretch) is int or is_plainly(axis.period, 1))
    )


def distinct_axes(name: str, axes: Shape, of: str, rank: int) -> list[int]:
    """Counted from the first. `of` names the array that has `rank` axes."""
    for axis in axes:
        if not -rank <= axis < rank:
            remedy = f"pass one from {-rank} to {rank - 1}" if rank else "name none"
            raise ValueError(
                f"{name} names axis {shown(axis)} but {of} has {count_axes(rank)}; {remedy}"
            )
    found = [int(axis % rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(
            f"{name} names axes {shown(axes)}, and so one of {of} twice; drop an entry"
        )
    return found


class _Names(NamedTuple):
    """The two shapes as the caller wrote them, for messages."""

    big: str
    big_shape: Shape
    source: str
    source_shape: Shape

    def both(self) -> str:
        return (
            f"{self.source} {shown(self.source_shape)} against {self.big} {shown(self.big_shape)}"
        )


def _layer_extents(
    stretches: Shape, tiled_axes: Shape | None, names: _Names, takes_stretch: bool
) -> Shape:
    """The result's, for one source. A 1 in `x` broadcasts, unless declared or stretched."""
    _, x, name, source = names
    rank, extents, misfits = len(stretches), [], {}
    for axis, (extent, period, stretch) in enumerate(
        zip(pad_rank(x, rank), pad_rank(source, rank), stretches)
    ):
        is_declared = tiled_axes is not None and axis in tiled_axes
        if extent == 1 and stretch == 1 and not is_declared:
            extent = period
        elif axis < rank - len(x) and period != 1:
            verb = "tiled_axes names" if is_declared else f"stretch {shown(stretch)} stretches"
            remedy = "leave it out" if is_declared else "pass a tuple for the last axes alone"
            raise ValueError(
                f"{verb} axis {axis} of {name} {source}, which x {x} lacks; "
                f"give x that axis, or {remedy}"
            )
        elif not (tiled_axes is None or is_declared or period in (1, ceil_div(extent, stretch))):
            axis_map = Axis(extent, period, 0, stretch=stretch)
            if not deferred(eq, period, axis_map.blocks):
                misfits[axis] = axis_map
        extents.append(extent)
    if misfits:
        raise _undeclared(misfits, tiled_axes or (), names, takes_stretch)
    return (*extents,)


def _undeclared(
    misfits: Mapping[int, Axis], tiled_axes: Shape, names: _Names, takes_stretch: bool
) -> ValueError:
    """It describes the first axis that does not fit. The likeliest remedy comes first."""
    index, axis = next(iter(misfits.items()))
    name, wanted, declared = names.source, axis.blocks, (*sorted([*tiled_axes, *misfits]),)
    found = f"{axis.extent} in blocks of {shown(axis.stretch)}" if axis.stretch > 1 else axis.extent
    remedies = [f"give {name} 1 or {wanted} there" if wanted != 1 else f"give {name} 1 there"]
    if reshaped := _matched_elsewhere(names.big_shape, names.source_shape):
        remedies = [f"reshape {name} to {reshaped}"]
    elif axis.stretch == 1 and takes_stretch and axis.period and wanted % axis.period == 0:
        remedies.append(f"stretch it by {wanted // axis.period} for blocks")
    if axis.period > wanted:
        swapped = " (or swap the operands too, to tile x)" if axis.stretch == 1 else ""
        remedies.append(f"pass tiled_axes={declared} to crop it{swapped}")
    elif axis.period:
        remedies.append(f"pass tiled_axes={declared} to tile it")
    return ValueError(
        f"{names.both()} has {axis.period} for {found} on axis {index}; {', or '.join(remedies)}"
    )


def _matched_elsewhere(x: Shape, source: Shape) -> Shape | None:
    """A source of fewer axes, with 1s put in so that its extents meet equal ones of `x`."""
    if len(source) >= len(x) or any(type(each) is not int for each in x + source):
        return None
    left, shape = [extent for extent in source if extent != 1], []
    for extent in x:
        shape.append(left.pop(0) if left[:1] == [extent] else 1)
    return None if left else (*dropwhile(lambda extent: extent == 1, shape),)


def _in_common(first: Shape, second: Shape, sources: Mapping[str, Shape]) -> Shape:
    """Where `x` broadcasts, two sources must broadcast against each other."""
    for axis, (a, b) in enumerate(zip(first, second)):
        if a != 1 and b not in (1, a) and not deferred(eq, a, b):
            both = " and ".join(f"{name} {shape}" for name, shape in sources.items())
            raise ValueError(
                f"{both} have {a} and {b} on axis {axis}, where x broadcasts; "
                "give them one extent there, or expand x and name the axis in tiled_axes"
            )
    return tuple([b if a == 1 else a for a, b in zip(first, second)])


def _line_up(
    extents: Shape, source: Shape, batch: int, formula: Formula, names: _Names
) -> IndexMap:
    if (missing := len(extents) - len(source)) and batch:
        raise ValueError(
            f"{names.both()} leaves out {count_axes(missing)}, which is unclear with "
            f"batch_dims={batch}; write a 1 in {names.source} for each axis left out"
        )
    parts = _in_tuples(formula, len(source) - batch, names)
    return _index_map(extents, source, parts, names, refuses_crops=True)


def _index_map(
    extents: Shape,
    source: Shape,
    parts: tuple[Any, ...],
    names: _Names,
    refuses_crops: bool = False,
) -> IndexMap:
    rank, (offsets, modes, stretches) = len(extents), parts
    if rank > MAX_RANK:
        raise ValueError(
            f"{names.both()} makes {rank} axes but the most is {MAX_RANK}; "
            "merge some axes, or drop those of extent 1"
        )
    if max(known_size(extents), known_size(source)) > MAX_SIZE:
        raise too_large(names.both())
    if 0 in source:
        _check_empty_axes(extents, pad_rank(source, rank), modes, names)
    if refuses_crops and len(source) < rank:
        _check_no_crop(extents, source, offsets, stretches, names)
    return IndexMap.of(extents, source, offsets, modes, stretches)


def _check_empty_axes(
    extents: Shape, periods: Shape, modes: tuple[str, ...], names: _Names
) -> None:
    modes = ("wrap",) * (len(extents) - len(modes)) + modes
    for axis, (extent, period, mode) in enumerate(zip(extents, periods, modes)):
        if period == 0 and extent != 0 and mode != "constant":
            raise ValueError(
                f"{names.both()} tiles an extent of 0 up to {extent} on axis {axis}; "
                f"give {names.source} an extent of 1 or more there"
            )


def _check_no_crop(
    extents: Shape, source: Shape, offsets: Shape, stretches: Shape, names: _Names
) -> None:
    """With a source of fewer axes, a crop is more likely a mistake."""
    first, count = len(extents) - len(source), len(source)
    axes = zip(extents[first:], source, pad_rank(offsets, count, 0), pad_rank(stretches, count))
    for axis, (extent, period, offset, stretch) in enumerate(axes, first):
        if _crops(extent, period, offset, stretch):
            raise ValueError(
                f"{names.both()} has fewer axes and crops axis {axis} from "
                f"{shown(period * stretch)} to {extent}; "
                f"if you mean to crop, write the leading 1s: {(1,) * first + source}"
            )


def _crops(extent: int, period: int, offset: int, stretch: int) -> bool:
    """What a tracer can't prove to be a crop is let pass, as is any stretch of symbolic extents."""
    if is_plainly(stretch, 1):
        return period >= 2 and period - 1 >= extent >= 1
    is_known = all(type(each) is int for each in (extent, period, offset, stretch))
    return is_known and extent > 0 and Axis(extent, period, offset, stretch=stretch).blocks < period


def _in_tuples(formula: Formula, count: int, names: _Names) -> tuple[Any, ...]:
    """Each part of the formula for the last of `count` axes, and empty if it is the default."""
    if formula is TILING:
        return (), (), ()
    stretch = formula.stretch
    for each in stretch if isinstance(stretch, tuple) else [stretch]:
        if not (each >= 1 or deferred(ge, each, 1)):
            raise ValueError(f"stretch is {shown(stretch)}; pass 1 or more for each axis")
    return tuple(
        _for_each(*part, count, names) for part in zip(Formula._fields, formula, (0, "wrap", 1))
    )


def _for_each(name: str, value: Any, default: Any, count: int, names: _Names) -> Any:
    if not isinstance(value, tuple):
        return () if is_plainly(value, default) else (value,) * count
    if len(value) > count:
        raise ValueError(
            f"{name} {shown(value)} has {len(value)} entries but {names.source} "
            f"{shown(names.source_shape)} has {count_axes(count)} to apply it to; drop an entry"
        )
    return value


def check_extents(name: str, extents: Shape) -> None:
    for extent in extents:
        if not (extent >= 0 or deferred(ge, extent, 0)):
            raise ValueError(
                f"{name} {shown(extents)} has a negative extent; write each extent in full"
            )


def too_large(subject: str) -> ValueError:
    return ValueError(
        f"{subject} is too large: the limit is 2^{math.log2(MAX_SIZE):.0f} elements; "
        "use smaller extents"
    )


def _check_batch_dims(batch_dims: int, name: str, shape: Shape) -> None:
    if not 0 <= batch_dims <= len(shape):
        raise ValueError(
            f"batch_dims is {shown(batch_dims)} but {name} {shape} has {count_axes(len(shape))}; "
            f"pass a count from 0 to {len(shape)}"
        )


def count_axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


def _after(batch_dims: int) -> str:
    return f" after batch_dims={batch_dims}" if batch_dims else ""
