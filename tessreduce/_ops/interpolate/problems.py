"""What a checked resize has to compute."""

from dataclasses import dataclass
from functools import cached_property

from tessreduce._core.dtypes import COMPLEX128, FLOAT32, FLOAT64, DType, accumulator
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.op import Problem

from .taps import Filter, Resampling


@dataclass(frozen=True)
class Resize(Problem):
    """`out = x` times a banded matrix on each of `axes`, or for an adjoint times its transpose."""

    x: Layout
    out: Layout
    axes: Shape
    """They are counted from the end."""
    factors: tuple[float, ...]
    """There is a scale factor for each axis, or none at all."""
    filter: Filter
    is_adjoint: bool

    @property
    def extents(self) -> list[tuple[int, int]]:
        """Each of `axes` has so many sources and so many samples."""
        sources, samples = (self.out, self.x) if self.is_adjoint else (self.x, self.out)
        return [(sources.shape[axis], samples.shape[axis]) for axis in self.axes]

    @cached_property
    def resamplings(self) -> dict[int, Resampling]:
        """These are for the axes that change, whose extents must be known.

        Where no extent changes, PyTorch on a GPU ignores the factors unless it antialiases.
        """
        if not self.filter.antialias and all(n == m for n, m in self.extents):
            return {}
        axes = zip(self.axes, self.extents, self.factors or [None] * len(self.axes))
        found = {a: Resampling.of(*extents, factor, self.filter) for a, extents, factor in axes}
        return {axis: each for axis, each in found.items() if not each.is_identity}

    @property
    def only_copies(self) -> bool:
        return self.filter.is_nearest and not self.is_adjoint

    @property
    def accumulator(self) -> DType:
        return accumulator(self.x.dtype)

    @property
    def weight(self) -> DType:
        """The weights have this dtype."""
        return FLOAT64 if self.accumulator in (FLOAT64, COMPLEX128) else FLOAT32
