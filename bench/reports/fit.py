"""The cost model's weights, fitted to timed launches, and how well they choose."""

import numpy as np
from scipy.optimize import nnls

from bench.reports.layout import Table, number
from bench.results import Row
from tessreduce._planner.kernel import cost

_SHARE_OF_COMMON_ERROR = 0.25
"""An error that all options for one shape share changes no choice, so it counts for less."""


def tables(rows: list[Row]) -> list[Table]:
    launches = rows[0]["launches"]
    choice, time, finish, causes = (
        np.array([launch[key] for launch in launches])
        for key in ("choice", "us", "finish_us", "causes")
    )
    groups = [np.flatnonzero(choice == each) for each in np.unique(choice)]
    models = {"in use": np.array(cost.WEIGHTS), "fitted": fit(groups, time, finish, causes)}

    def regrets(weights: np.ndarray) -> np.ndarray:
        estimate, total = causes @ weights + finish, time + finish
        return np.array([total[g[estimate[g].argmin()]] / total[g].min() for g in groups])

    lines = [
        [name, *(f"{weights[index]:.3g}" for weights in models.values())]
        for index, name in enumerate(cost.Causes._fields)
    ]
    for title, figure in ("mean", lambda r: np.exp(np.log(r).mean())), ("worst", np.max):
        figures = (number(figure(regrets(weights)), 3) for weights in models.values())
        lines.append([f"{title} time of the pick over the fastest", *figures])
    return [Table(f"Weights, from {len(time)} launches", ["cause", *models], lines)]


def fit(
    groups: list[np.ndarray], time: np.ndarray, finish: np.ndarray, causes: np.ndarray
) -> np.ndarray:
    """Non-negative least squares on relative errors, attending most to the fastest options."""
    system = np.column_stack([causes, time])
    for group in groups:
        total = time[group] + finish[group]
        attention = (total.min() / total) ** 1.5 / total
        common = np.average(system[group], axis=0, weights=attention**2)
        system[group] = (system[group] - (1 - _SHARE_OF_COMMON_ERROR) * common) * attention[:, None]
    return nnls(system[:, :-1], system[:, -1])[0]
