"""Dequantising weights."""

from bench.reports.figures import each_at_most, floor_table, over_floor, targets
from bench.reports.layout import Table
from bench.results import AUTO, Row


def tables(rows: list[Row]) -> list[Table]:
    return [
        floor_table("Dequantising", rows, (AUTO, "torch", "torch-compile")),
        targets(each_at_most("over the floor", rows, over_floor(AUTO), 1.3)),
    ]
