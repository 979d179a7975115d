"""The index map, which says what each element of the big tensor copies, and how calls give it."""

from typing import Any, NamedTuple, Self

from .arguments import Formula
from .axis import MODES, Axis, Mode
from .layout import Shape, pad_rank

MAX_RANK = 32


class IndexMap(NamedTuple):
    """`big[i] = src[modes((i + shifts) // stretches)]`, with one entry of each for each big axis.

    Every axis is canonical, unless a compiler keeps one of its numbers symbolic.
    """

    extents: Shape
    periods: Shape
    shifts: Shape
    src_shape: Shape
    """`periods`, less any leading 1s that the caller left out."""
    modes: tuple[Mode, ...] = ()
    """Empty, as are the stretches, if every axis is regular."""
    stretches: Shape = ()

    @classmethod
    def of(
        cls,
        extents: Shape,
        src_shape: Shape,
        offsets: Shape,
        modes: tuple[Mode, ...] = (),
        stretches: Shape = (),
    ) -> Self:
        """All the others line up with the last of `extents`."""
        rank = len(extents)
        periods, offsets = pad_rank(src_shape, rank), pad_rank(offsets, rank, fill=0)
        if not (modes or stretches):
            return cls(extents, periods, tuple(map(_wrapped, offsets, periods)), src_shape)
        modes = MODES[:1] * (rank - len(modes)) + modes
        axes = map(_axis, extents, periods, offsets, modes, pad_rank(stretches, rank))
        return cls.of_axes([*axes])._replace(src_shape=src_shape)

    @classmethod
    def of_axes(cls, axes: list[Axis]) -> Self:
        """Canonical ones, outermost first."""
        extents, periods, shifts, _, _, modes, stretches = zip(*axes) if axes else [()] * 7
        if all(axis.mode == "wrap" and _is(axis.stretch, 1) for axis in axes):
            modes = stretches = ()
        return cls(extents, periods, shifts, periods, modes, stretches)

    def axes(self) -> list[Axis]:
        """Outermost first, and without strides."""
        axes = map(Axis, self.extents, self.periods, self.shifts)
        if self.is_regular:
            return [*axes]
        rest = zip(axes, self.modes, self.stretches)
        return [axis._replace(mode=mode, stretch=stretch) for axis, mode, stretch in rest]

    @property
    def is_regular(self) -> bool:
        return not self.modes

    @property
    def is_shifted(self) -> bool:
        return not all(_is(shift, 0) for shift in self.shifts)

    @property
    def crops(self) -> bool:
        """Whether a map that only wraps, in whole blocks, leaves some of the source out."""
        return any(axis.blocks < axis.period for axis in self.axes())

    @property
    def formula(self) -> Formula:
        """In tuples, which are empty where they would hold only defaults."""
        first = len(self.extents) - len(self.src_shape)
        return Formula(
            self.shifts[first:] if self.is_shifted else (),
            self.modes[first:] if set(self.modes) - {"wrap"} else (),
            () if all(_is(each, 1) for each in self.stretches) else self.stretches[first:],
        )


def _axis(extent: int, period: int, offset: int, mode: Mode, stretch: int) -> Axis:
    if mode == "wrap" and _is(stretch, 1):
        return Axis(extent, period, _wrapped(offset, period))
    axis = Axis(extent, period, offset, mode=mode, stretch=stretch)
    is_known = all(type(each) is int for each in (extent, period, offset, stretch))
    return axis.canonical() if is_known else axis


def _wrapped(offset: int, period: int) -> int:
    """A plain 0 stays one, even against a period that a compiler keeps symbolic."""
    return 0 if _is(offset, 0) or not period else offset % period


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
    stretches = pad_rank(_for_each("stretch", formula.stretch, 1, len(src), names), rank)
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
    periods = pad_rank(source, rank)
    short = len(source) < rank
    if short and batch:
        raise ValueError(
            f"{names.both()} leaves out {count_axes(rank - len(source))}, which is unclear with "
            f"batch_dims={batch}; write a 1 in {names.source} for each axis left out"
        )
    count = len(source) - batch
    offsets = _for_each("offset", formula.offset, 0, count, names)
    modes = _for_each("mode", formula.mode, "wrap", count, names)
    stretches = _for_each("stretch", formula.stretch, 1, count, names)
    if any(
        each < 1
        for each in (stretches if isinstance(formula.stretch, tuple) else [formula.stretch])
    ):
        raise ValueError(f"stretch is {formula.stretch}; pass 1 or more for each axis")
    for axis, (extent, period, stretch) in enumerate(
        zip(extents, periods, pad_rank(stretches, rank))
    ):
        has_zeros = rank - axis <= len(modes) and modes[axis - rank] == "constant"
        if not has_zeros and period == 0 and extent != 0:
            raise ValueError(
                f"{names.both()} tiles an extent of 0 up to {extent} on axis {axis}; "
                f"give {names.source} an extent of 1 or more there"
            )
        if short and period > 1 and (period - 1) * stretch >= extent > 0:
            raise ValueError(
                f"{names.both()} has fewer axes and crops axis {axis} from {period * stretch} "
                f"to {extent}; if you mean to crop, write the leading 1s: {periods}"
            )
    return IndexMap.of(extents, source, offsets, modes, stretches)


def _for_each(name: str, value: Any, default: int | str, count: int, names: _Names) -> Any:
    """A part of the formula as a tuple, for the last of `count` axes."""
    if not isinstance(value, tuple):
        return () if _is(value, default) else (value,) * count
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


def _is(value: Any, default: int | str) -> bool:
    """Never true of a symbolic value, on which a comparison would make a compiler guard."""
    return type(value) is type(default) and value == default


def count_axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


def _after(batch_dims: int) -> str:
    return f" after batch_dims={batch_dims}" if batch_dims else ""
