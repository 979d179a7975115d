"""Layers on CPU tensors, against their stock forms."""

from bench.reports.figures import column, each_at_most, mean, measured, ratio, targets
from bench.reports.layout import Table, by_workload, number
from bench.results import AUTO, Row


def tables(rows: list[Row]) -> list[Table]:
    stock = measured("torch", "torch-repeat")
    share = ratio(measured(AUTO), stock)
    columns = {"stock, ms": column(stock, digits=1, unit=1000), "over stock": column(share)}
    return [
        by_workload("Forward plus backward", rows, columns),
        Table("Over stock", ["geometric mean"], [[number(mean(rows, share))]]),
        targets(each_at_most("time over stock's", rows, share, 1.15)),
    ]
