"""Resizes on a CPU, against the array library's own."""

from bench.reports.figures import column, each_at_most, mean, measured, ratio, targets
from bench.reports.layout import Table, by_workload, number
from bench.results import AUTO, Row

_SHARES = {
    "over `F.interpolate`": (ratio(measured(AUTO), measured("torch")), 1.15),
    "over `jax.image.resize`": (ratio(measured("tessreduce-jax"), measured("jax")), 1),
}


def tables(rows: list[Row]) -> list[Table]:
    columns = {name: column(share) for name, (share, _) in _SHARES.items()}
    means = [[name, number(mean(rows, share))] for name, (share, _) in _SHARES.items()]
    return [
        by_workload("Forward plus backward", rows, columns),
        Table("Summary", ["time", "geometric mean"], means),
        targets(*[each_at_most(name, rows, *target) for name, target in _SHARES.items()]),
    ]
