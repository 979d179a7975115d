"""Resizes on a CPU, against the array library's own."""

from bench.reports.figures import column, mean, measured, ranked, ratio
from bench.reports.layout import Table, by_workload, number
from bench.results import AUTO, Row, label


def tables(rows: list[Row]) -> list[Table]:
    shares = {
        "over `F.interpolate`": ratio(measured(AUTO), measured("torch")),
        "over `jax.image.resize`": ratio(measured("tessreduce-jax"), measured("jax")),
    }
    lines = [
        [name, number(mean(rows, share)), number(worst), label(row)]
        for name, share in shares.items()
        for worst, row in ranked(rows, share)[:1]
    ]
    return [
        by_workload("Forward plus backward", rows, {n: column(s) for n, s in shares.items()}),
        Table("Summary", ["time", "geometric mean", "worst", "row"], lines),
    ]
