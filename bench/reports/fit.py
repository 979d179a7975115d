"""The cost model's weights, fitted to timed launches, and how well they choose."""

import numpy as np

from bench.reports.layout import Table, number
from bench.results import Row
from bench.weights import Timings, fit
from tessreduce._planner.kernel import cost


def tables(rows: list[Row]) -> list[Table]:
    launches = rows[0]["launches"]
    choice, *figures = (
        np.array([launch[key] for launch in launches])
        for key in ("choice", "us", "finish_us", "causes")
    )
    timings = Timings(np.unique(choice, return_inverse=True)[1], *figures)
    models = {"in use": np.array(cost.WEIGHTS), "fitted": fit(timings)}
    lines = [
        [name, *(f"{weights[index]:.3g}" for weights in models.values())]
        for index, name in enumerate(cost.Causes._fields)
    ]
    for title, figure in ("mean", lambda r: np.exp(np.log(r).mean())), ("worst", np.max):
        cells = (number(figure(timings.regrets(weights)), 3) for weights in models.values())
        lines.append([f"{title} time of the pick over the fastest", *cells])
    return [Table(f"Weights, from {len(launches)} launches", ["cause", *models], lines)]
