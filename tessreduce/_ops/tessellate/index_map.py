"""The index map, which says what each element of the big tensor copies."""

from typing import Any, NamedTuple, Self

import numpy as np

from tessreduce._core.layout import Shape, pad_rank

from . import tuning
from .axis import Axis, Mode
from .options import TILING, WRAP, Formula


class IndexMap(NamedTuple):
    """`big[i] = src[modes((i + shifts) // stretches)]`, with one entry of each for each big axis.

    Every axis is canonical, unless a compiler keeps one of its numbers symbolic.
    """

    extents: Shape
    periods: Shape
    shifts: Shape
    src_shape: Shape
    """It is `periods`, less any leading 1s that the caller left out."""
    modes: tuple[Mode, ...] = ()
    """The modes and the stretches are empty if every axis is regular."""
    stretches: Shape = ()

    @classmethod
    def of(
        cls,
        extents: Shape,
        src_shape: Shape,
        offsets: Shape = (),
        modes: tuple[Mode, ...] = (),
        stretches: Shape = (),
    ) -> Self:
        """The other arguments line up with the last entries of `extents`."""
        rank = len(extents)
        periods = pad_rank(src_shape, rank)
        if not (offsets or modes or stretches):
            return cls(extents, periods, (0,) * rank, src_shape)
        modes = (WRAP,) * (rank - len(modes)) + modes
        offsets, stretches = pad_rank(offsets, rank, 0), pad_rank(stretches, rank)
        axes = map(_axis, extents, periods, offsets, modes, stretches)
        return cls.of_axes([*axes])._replace(src_shape=src_shape)

    @classmethod
    def of_axes(cls, axes: list[Axis]) -> Self:
        """The axes must be canonical, and come outermost first."""
        extents, periods, shifts, _, _, modes, stretches = zip(*axes) if axes else [()] * 7
        if all(axis.mode == "wrap" and is_plainly(axis.stretch, 1) for axis in axes):
            modes = stretches = ()
        return cls(extents, periods, shifts, periods, modes, stretches)

    def axes(self) -> list[Axis]:
        """Return the axes, outermost first and without strides."""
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
        return not all(is_plainly(shift, 0) for shift in self.shifts)

    @property
    def only_broadcasts(self) -> bool:
        pairs = zip(self.extents, self.periods)
        return self.formula is TILING and all(period in (1, extent) for extent, period in pairs)

    @property
    def crops(self) -> bool:
        """Whether some of the source is left out. The map must only wrap, in whole blocks."""
        return any(axis.blocks < axis.period for axis in self.axes())

    @property
    def formula(self) -> Formula:
        """Its parts are tuples, which are empty where they would hold only defaults."""
        if self.is_regular and not self.is_shifted:
            return TILING
        first = len(self.extents) - len(self.src_shape)
        return Formula(
            self.shifts[first:] if self.is_shifted else (),
            self.modes[first:] if set(self.modes) - {"wrap"} else (),
            () if all(is_plainly(each, 1) for each in self.stretches) else self.stretches[first:],
        )


def _axis(extent: int, period: int, offset: int, mode: Mode, stretch: int) -> Axis:
    if mode == "wrap" and is_plainly(stretch, 1):
        if not isinstance(period, int):  # It may turn out to be 0.
            return Axis(extent, period, offset)
        return Axis(extent, period, offset % period if period else 0)
    axis = Axis(extent, period, offset, mode=mode, stretch=stretch)
    is_known = all(isinstance(each, int) for each in (extent, period, offset, stretch))
    return axis.canonical() if is_known else axis


def is_plainly(value: Any, default: int | str) -> bool:
    """It is never true of a symbolic value, on which a comparison would make a compiler guard."""
    return isinstance(value, type(default)) and value == default


def upsamples_exactly(extent: int, factor: int) -> bool:
    """Stock kernels find a source index in float32. That is off by one on a long axis, and at the
    start of some blocks for a few factors, such as 41."""
    rounds_down = np.float32(1 / factor) * np.float32(factor) < 1
    return extent * factor <= tuning.TUNING.stock_max_upsampled_axis and not rounds_down
