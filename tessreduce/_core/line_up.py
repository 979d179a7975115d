"""Lines a call's two shapes up as an index map, or says why they do not fit."""

from typing import Any, NamedTuple

from .arguments import TILING, Formula
from .axis import Axis
from .index_map import IndexMap, is_plainly
from .layout import Shape, pad_rank

MAX_RANK = 32


def map_for_backward(grad: Shape, src_dims: Shape, batch_dims: int, formula: Formula) -> IndexMap:
    _check_extents("src_dims", src_dims)
    _check_batch_dims(batch_dims, "grad", grad)
    if batch_dims + len(src_dims) > len(grad):
        raise ValueError(
            f"src_dims {src_dims} has {count_axes(len(src_dims))} but grad {grad} has "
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
    _check_extents("dims", dims)
    _check_batch_dims(batch_dims, "src", src)
    if len(src) > batch_dims + len(dims):
        raise ValueError(
            f"src {src} has {count_axes(len(src) - batch_dims)}{_after(batch_dims)} but "
            f"dims {dims} has {len(dims)}; give dims an entry for each axis, or reshape src"
        )
    names = _Names(called[0], dims, called[1], src)
    return _line_up(src[:batch_dims] + dims, src, batch_dims, formula, names)


def map_for_binary(x: Shape, src: Shape, formula: Formula) -> IndexMap:
    """For `add` and `multiply`, where an extent of 1 in `x` broadcasts unless it is stretched."""
    rank, names = max(len(x), len(src)), _Names("x", x, "src", src)
    stretches = pad_rank(_in_tuples(formula, len(src), names)[2], rank)
    extents = []
    for axis, (extent, period) in enumerate(zip(pad_rank(x, rank), pad_rank(src, rank))):
        if axis < rank - len(x) and stretches[axis] > 1 and period != 1:
            raise ValueError(
                f"stretch {formula.stretch} stretches axis {axis} of src {src}, which x {x} lacks; "
                "give x that axis, or pass a tuple for the last axes alone"
            )
        extents.append(period if extent == 1 and stretches[axis] == 1 else extent)
    return _line_up((*extents,), src, 0, formula, names)


class _Names(NamedTuple):
    """The two shapes as the caller wrote them, for messages."""

    big: str
    big_shape: Shape
    source: str
    source_shape: Shape

    def both(self) -> str:
        return f"{self.source} {self.source_shape} against {self.big} {self.big_shape}"


def _line_up(
    extents: Shape, source: Shape, batch: int, formula: Formula, names: _Names
) -> IndexMap:
    rank = len(extents)
    if rank > MAX_RANK:
        raise ValueError(
            f"{names.both()} makes {rank} axes but the most is {MAX_RANK}; "
            "merge some axes, or drop those of extent 1"
        )
    short = len(source) < rank
    if short and batch:
        raise ValueError(
            f"{names.both()} leaves out {count_axes(rank - len(source))}, which is unclear with "
            f"batch_dims={batch}; write a 1 in {names.source} for each axis left out"
        )
    offsets, modes, stretches = _in_tuples(formula, len(source) - batch, names)
    if 0 in source:
        _check_empty_axes(extents, pad_rank(source, rank), modes, names)
    if short:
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
                f"{names.both()} has fewer axes and crops axis {axis} from {period * stretch} to "
                f"{extent}; if you mean to crop, write the leading 1s: {(1,) * first + source}"
            )


def _crops(extent: int, period: int, offset: int, stretch: int) -> bool:
    """A stretch of symbolic extents is let pass, for the operator to check when it runs."""
    if is_plainly(stretch, 1):
        return period > 1 and period > extent > 0
    is_known = all(type(each) is int for each in (extent, period, offset, stretch))
    return is_known and extent > 0 and Axis(extent, period, offset, stretch=stretch).blocks < period


def _in_tuples(formula: Formula, count: int, names: _Names) -> tuple[Any, ...]:
    """Each part of the formula for the last of `count` axes, and empty if it is the default."""
    if formula is TILING:
        return (), (), ()
    stretch = formula.stretch
    if any(each < 1 for each in (stretch if isinstance(stretch, tuple) else [stretch])):
        raise ValueError(f"stretch is {stretch}; pass 1 or more for each axis")
    return tuple(
        _for_each(*part, count, names) for part in zip(Formula._fields, formula, (0, "wrap", 1))
    )


def _for_each(name: str, value: Any, default: Any, count: int, names: _Names) -> Any:
    if not isinstance(value, tuple):
        return () if is_plainly(value, default) else (value,) * count
    if len(value) > count:
        raise ValueError(
            f"{name} {value} has {len(value)} entries but {names.source} {names.source_shape} "
            f"has {count_axes(count)} to apply it to; drop an entry"
        )
    return value


def _check_extents(name: str, extents: Shape) -> None:
    if any(extent < 0 for extent in extents):
        raise ValueError(f"{name} {extents} has a negative extent; write each extent in full")


def _check_batch_dims(batch_dims: int, name: str, shape: Shape) -> None:
    if not 0 <= batch_dims <= len(shape):
        raise ValueError(
            f"batch_dims is {batch_dims} but {name} {shape} has {count_axes(len(shape))}; "
            f"pass a count from 0 to {len(shape)}"
        )


def count_axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


def _after(batch_dims: int) -> str:
    return f" after batch_dims={batch_dims}" if batch_dims else ""
