"""The banded matrix that resizes one axis. `cuda/taps.cuh` computes the same on a GPU.

The matrix has a row for each *sample* and a column for each *source*. A sample's *taps* are the
sources that it weighs. The adjoint applies the transpose, so its inputs are the samples.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from tessreduce._core.program import Array
from tessreduce._core.variables import least, one_step

Mode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "cubic", "area"]

_FLOAT64_ERROR, _FLOAT32_ERROR = 2**-50, 2**-21
"""These bound the rounding error of a position, over the length of its axis."""


@one_step
def _in_float32(number: float) -> float:
    return float(np.float32(number))


def _larger(a: float, b: float) -> float:
    """Unlike `max`, it also takes traced tensors."""
    return a * (a >= b) + b * (a < b)


class Filter(NamedTuple):
    """A filter says how samples weigh their sources, on every axis."""

    mode: Mode
    align_corners: bool = False
    antialias: bool = False

    @property
    def is_nearest(self) -> bool:
        return self.mode in ("nearest", "nearest-exact")

    @property
    def radius(self) -> int:
        return 2 if self.mode == "cubic" else 1

    def at(self, xp: Any, distance: Array) -> Array:
        """Return the triangle or Keys' cubic, in a form whose zeros are exact."""
        if self.mode == "linear":
            return 1 - distance
        a = -0.5 if self.antialias else -0.75
        near, far = ((a + 2) * distance - 1) * distance - 1, a * (distance - 2) * (distance - 2)
        return (distance - 1) * xp.where(distance < 1, near, far)


class Resampling(NamedTuple):
    """It maps the `sources` elements of an axis to `samples`, `step` apart.

    In a traced program its numbers may be float64 tensors with no axes.
    """

    sources: int
    samples: int
    step: float
    filter: Filter

    @classmethod
    def of(
        cls,
        sources: int,
        samples: int,
        factor: float | None,
        filter: Filter,
        in_float32: Callable[[Any], Any] = _in_float32,
    ) -> Self:
        """PyTorch finds a nearest source in float32, and its choices are ours."""
        if filter.align_corners:
            step = (sources - 1) * (samples > 1) / _larger(samples - 1, 1)
        elif factor is not None and filter.mode != "area":
            step = in_float32(1 / factor) if filter.is_nearest else 1 / factor
        elif filter.is_nearest:
            step = in_float32(in_float32(sources) / in_float32(samples))
        else:
            step = sources / samples
        return cls(sources, samples, step, filter)

    def extents(self, is_adjoint: bool) -> tuple[int, int]:
        """Return how many inputs there are, and how many outputs."""
        return (self.samples, self.sources) if is_adjoint else (self.sources, self.samples)

    @property
    def is_identity(self) -> bool:
        return self.sources == self.samples and (self.step == 1 or self.sources == 1)

    @property
    def start(self) -> float:
        """This is the position of the first sample, where source `i` lies at `i`."""
        if self.filter.mode == "nearest":
            return -0.5
        is_on_corner = self.filter.align_corners and not self.filter.antialias
        return 0.0 if is_on_corner else self.step / 2 - 0.5

    @property
    def width(self) -> float:
        """Antialiasing widens the filter by this factor."""
        return _larger(self.step, 1.0) if self.filter.antialias else 1.0

    @property
    def radius(self) -> float:
        if self.filter.mode == "area":
            return self.step / 2 + 0.5
        return 0.5 if self.filter.is_nearest else self.filter.radius * self.width

    @property
    def reach(self) -> float:
        """A source that only rounding brings within the radius is no tap, as it may be NaN."""
        return self.radius - (self.sources + self.radius) * _FLOAT64_ERROR

    def most_inputs(self, outputs: int, is_adjoint: bool, run: int = 1) -> int:
        """Return a bound on the window of so many outputs, from any multiple of that on.

        The window starts early, at a multiple of `run`. It lies within an open interval, whose ends
        advance by `stride` from one such group of outputs to the next.
        """
        (inputs, _), radius = self.extents(is_adjoint), self.radius
        if self.filter.is_nearest and outputs == 1 and not is_adjoint:
            return run
        if not self.step:
            return inputs
        if self.filter.is_nearest:
            radius += self.sources * _FLOAT32_ERROR
        elif self.filter.mode == "area" and self.sources * self.samples * _FLOAT64_ERROR > 1 / 2:
            radius += radius - self.reach  # Its integers tell apart what a float64 can't.
        else:
            radius = (radius + self.reach) / 2
        scale = 1 / self.step if is_adjoint else self.step
        low = (-radius - self.start) * scale if is_adjoint else self.start - radius
        length = (outputs - 1) * scale + 2 * radius * (scale if is_adjoint else 1)
        return least(_most_within(low, length, outputs * scale, run), inputs)

    def rows(self, xp: Any, samples: Array, places: Array) -> tuple[Array, Array]:
        """Return the taps and the float64 weights of these samples, at these places in the band.

        The two int64 arrays broadcast together. Past the end of a row, the weights are zero.
        """
        filter, last = self.filter, self.sources - 1
        if filter.is_nearest:
            middle = 0.5 if filter.mode == "nearest-exact" else 0.0
            taps = xp.floor((xp.astype(samples + places, xp.float32) + middle) * self.step)
            taps = xp.astype(taps, xp.float64)
            weights = xp.ones_like(taps)
        elif filter.mode == "area":
            taps = samples * self.sources // self.samples + places
            weights = xp.astype(taps * self.samples < (samples + 1) * self.sources, xp.float64)
        else:
            centres = xp.astype(samples, xp.float64) * self.step + self.start
            taps = xp.floor(centres - self.reach) + 1
            if filter.antialias:
                taps = taps * (taps > 0)
            taps = taps + places
            is_tap = taps < centres + self.reach
            weights = xp.where(is_tap, filter.at(xp, xp.abs(taps - centres) / self.width), 0.0)
        if filter.antialias or filter.mode == "area":
            weights = xp.where(taps <= last, weights, 0.0)
            weights = weights / xp.sum(weights, axis=-1, keepdims=True)
        return xp.astype(xp.where(taps <= last, taps * (taps > 0), last), xp.int64), weights

    def table(self, is_adjoint: bool, outputs: range) -> tuple[Array, Array]:
        """Return the inputs and the weights of these outputs, as rows of equal length."""
        first, stop = self._samples_around(outputs) if is_adjoint else (outputs.start, outputs.stop)
        samples = np.arange(first, stop)
        is_clamped = self.filter.mode in ("linear", "cubic") and not self.filter.antialias
        places = 2 * self.filter.radius if is_clamped else self.most_inputs(1, is_adjoint=False)
        taps, weights = self.rows(np, samples[:, None], np.arange(places))
        samples = np.broadcast_to(samples[:, None], taps.shape)
        rows, inputs = (taps, samples) if is_adjoint else (samples, taps)
        kept = (weights != 0) & (rows >= outputs.start) & (rows < outputs.stop)
        return _as_rows(rows[kept] - outputs.start, inputs[kept], weights[kept], len(outputs))

    def _samples_around(self, sources: range) -> tuple[int, int]:
        """Return a range that holds every sample which has a tap among these sources."""
        if not self.step:
            return 0, self.samples
        margin = self.radius + 1 + self.sources * _FLOAT32_ERROR
        first = math.floor((sources.start - margin - self.start) / self.step)
        stop = math.ceil((sources.stop + margin - self.start) / self.step)
        return max(first, 0), min(stop, self.samples)


@one_step
def _most_within(low: float, length: float, stride: float, run: int) -> int:
    """Bound the integers in an open interval that moves by `stride`, from a multiple of `run`."""
    if not stride.is_integer():
        return math.floor(length) + run
    first, common = math.floor(low) + 1, math.gcd(int(stride), run)
    return math.ceil(low + length) - first + run - common + first % common


def _as_rows(outputs: Array, inputs: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Arrange the entries of a banded matrix by output, and add up those that coincide."""
    firsts = np.full(count, last := inputs.max(initial=0))
    np.minimum.at(firsts, outputs, inputs)
    places = inputs - firsts[outputs]
    length = places.max(initial=0) + 1
    rows = np.bincount(outputs * length + places, weights, count * length).reshape(count, length)
    return np.minimum(firsts[:, None] + np.arange(length), last), rows
