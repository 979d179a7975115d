"""Fits the weights of the kernel planner's cost model to timed launches."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, nnls

_SHARE_OF_COMMON_ERROR = 0.2
"""An error that all options for one shape share changes no choice, so it counts for less."""

_BLUR = 0.015
"""Estimates this near each other, relative to the best time, are picked about equally often."""

_NOISE = 0.02
"""Larger relative errors count linearly, so that a few outliers don't decide the fit."""


class Timings(NamedTuple):
    """One entry for each launch. Those that are options for one shape lie together."""

    shape: np.ndarray
    """Counts up from 0."""
    time: np.ndarray
    finish: np.ndarray
    """What later launches are taken to add."""
    causes: np.ndarray

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each launch, the sum over its shape's options."""
        return np.add.reduceat(values, self._starts())[self.shape]

    def least(self, values: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(values, self._starts())[self.shape]

    def regrets(self, weights: np.ndarray) -> np.ndarray:
        """For each shape, the time of the model's pick over that of the fastest."""
        estimate, total = self.causes @ weights + self.finish, self.time + self.finish
        picks = np.lexsort((estimate, self.shape))[self._starts()]
        return (total / self.least(total))[picks]

    def _starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.shape, prepend=-1))


def fit(timings: Timings) -> np.ndarray:
    """Minimises the expected regret of the picks, plus the estimates' error.

    The error alone would spend the weights on launches that are never picked. The regret alone
    would let the estimates drift away from microseconds.
    """
    total = timings.time + timings.finish
    best = timings.least(total)
    regret = np.log(total / best)
    system, target = _relative_errors(timings, attention=(best / total) ** 3 / total)
    unit = 0.01 / (np.sqrt((system**2).mean(axis=0)) + 1e-9)
    system, causes = system * unit, timings.causes * unit / best[:, None]
    options_per_shape = len(total) / (timings.shape[-1] + 1)

    def loss_and_slope(weights: np.ndarray) -> tuple[float, np.ndarray]:
        estimate = causes @ weights + timings.finish / best
        odds = np.exp((timings.least(estimate) - estimate) / _BLUR)
        chance = odds / timings.sums(odds)
        worse_than_expected = regret - timings.sums(chance * regret)
        error = system @ weights - target
        size = np.hypot(error, _NOISE)
        return (
            chance @ regret + size.sum() / options_per_shape,
            (error / size) @ system / options_per_shape
            - (chance * worse_than_expected) @ causes / _BLUR,
        )

    start = nnls(system, target)[0]
    return unit * minimize(loss_and_slope, start, jac=True, bounds=[(0, None)] * len(start)).x


def _relative_errors(timings: Timings, attention: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear system in the weights."""
    rows, share = np.column_stack([timings.causes, timings.time]), attention[:, None] ** 2
    common = timings.sums(rows * share) / timings.sums(share)
    rows = (rows - (1 - _SHARE_OF_COMMON_ERROR) * common) * attention[:, None]
    return rows[:, :-1], rows[:, -1]
