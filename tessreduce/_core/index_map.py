"""The index map, which says what each element of the big tensor copies, and how calls give it."""

from typing import NamedTuple, Self

from .arguments import Offset
from .layout import Shape, pad_rank

MAX_RANK = 32


class IndexMap(NamedTuple):
    """`big[i] = src[(i + shifts) % periods]`. All three have one entry for each big axis."""

    extents: Shape
    periods: Shape
    shifts: Shape
    """Each in `range(period)`."""
    src_shape: Shape
    """`periods`, less any leading 1s that the caller left out."""

    @classmethod
    def of(cls, extents: Shape, src_shape: Shape, offsets: Shape) -> Self:
        """`src_shape` and `offsets` line up with the last of `extents`."""
        periods = pad_rank(src_shape, len(extents))
        pairs = zip(pad_rank(offsets, len(extents), fill=0), periods)
        # A plain 0 stays one, even against a period that a compiler keeps symbolic.
        shifts = [0 if _is_zero(shift) or not period else shift % period for shift, period in pairs]
        return cls(extents, periods, tuple(shifts), src_shape)

    @property
    def is_shifted(self) -> bool:
        return not all(map(_is_zero, self.shifts))


def map_for_backward(grad: Shape, src_dims: Shape, batch_dims: int, offset: Offset) -> IndexMap:
    _check_extents("src_dims", src_dims)
    _check_batch_dims(batch_dims, "grad", grad)
    if batch_dims + len(src_dims) > len(grad):
        raise ValueError(
            f"src_dims {src_dims} has {_axes(len(src_dims))} but grad {grad} has "
            f"{len(grad) - batch_dims}{_after(batch_dims)}; drop an entry or reshape grad"
        )
    names = _Names("grad", grad, "src_dims", src_dims)
    return _line_up(grad, grad[:batch_dims] + src_dims, batch_dims, offset, names)


def map_for_forward(src: Shape, dims: Shape, batch_dims: int, offset: Offset) -> IndexMap:
    _check_extents("dims", dims)
    _check_batch_dims(batch_dims, "src", src)
    if len(src) > batch_dims + len(dims):
        raise ValueError(
            f"src {src} has {_axes(len(src) - batch_dims)}{_after(batch_dims)} but dims {dims} "
            f"has {len(dims)}; give dims an entry for each axis, or reshape src"
        )
    names = _Names("dims", dims, "src", src)
    return _line_up(src[:batch_dims] + dims, src, batch_dims, offset, names)


def map_for_binary(x: Shape, src: Shape, offset: Offset) -> IndexMap:
    """For `add` and `multiply`, where an extent of 1 in `x` broadcasts against `src`."""
    rank = max(len(x), len(src))
    pairs = zip(pad_rank(x, rank), pad_rank(src, rank))
    extents = tuple(period if extent == 1 else extent for extent, period in pairs)
    return _line_up(extents, src, 0, offset, _Names("x", x, "src", src))


class _Names(NamedTuple):
    """The two shapes as the caller wrote them, for messages."""

    big: str
    big_shape: Shape
    source: str
    source_shape: Shape

    def both(self) -> str:
        return f"{self.source} {self.source_shape} against {self.big} {self.big_shape}"


def _line_up(extents: Shape, source: Shape, batch: int, offset: Offset, names: _Names) -> IndexMap:
    rank = len(extents)
    if rank > MAX_RANK:
        raise ValueError(
            f"{names.both()} makes {rank} axes but the most is {MAX_RANK}; "
            "merge some axes, or drop those of extent 1"
        )
    periods = pad_rank(source, rank)
    short = len(source) < rank
    if short and batch:
        raise ValueError(
            f"{names.both()} leaves out {_axes(rank - len(source))}, which is unclear with "
            f"batch_dims={batch}; write a 1 in {names.source} for each axis left out"
        )
    for axis, (extent, period) in enumerate(zip(extents, periods)):
        if period == 0 and extent != 0:
            raise ValueError(
                f"{names.both()} tiles an extent of 0 up to {extent} on axis {axis}; "
                f"give {names.source} an extent of 1 or more there"
            )
        if short and period > 1 and period > extent:
            raise ValueError(
                f"{names.both()} has fewer axes and crops axis {axis} from {period} to {extent}; "
                f"if you mean to crop, write the leading 1s: {periods}"
            )
    return IndexMap.of(extents, source, _offsets(offset, len(source) - batch, names))


def _offsets(offset: Offset, count: int, names: _Names) -> Shape:
    if not isinstance(offset, tuple):
        return (offset,) * count
    if len(offset) > count:
        raise ValueError(
            f"offset {offset} has {len(offset)} entries but {names.source} {names.source_shape} "
            f"has {_axes(count)} to shift; drop an entry"
        )
    return offset


def _check_extents(name: str, extents: Shape) -> None:
    if any(extent < 0 for extent in extents):
        raise ValueError(f"{name} {extents} has a negative extent; write each extent in full")


def _check_batch_dims(batch_dims: int, name: str, shape: Shape) -> None:
    if not 0 <= batch_dims <= len(shape):
        raise ValueError(
            f"batch_dims is {batch_dims} but {name} {shape} has {_axes(len(shape))}; "
            f"pass a count from 0 to {len(shape)}"
        )


def _is_zero(value: int) -> bool:
    return type(value) is int and value == 0


def _axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


def _after(batch_dims: int) -> str:
    return f" after batch_dims={batch_dims}" if batch_dims else ""
