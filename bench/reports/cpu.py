"""The array-api backend against NumPy."""

from bench.reports.figures import column, measured, ratio, summary
from bench.reports.layout import Table, by_workload
from bench.results import AUTO, Row


def tables(rows: list[Row]) -> list[Table]:
    ours, numpy = measured(AUTO), measured("numpy")
    columns = {
        f"{AUTO}, ms": column(ours, unit=1000),
        "numpy, ms": column(numpy, unit=1000),
        "over numpy": column(ratio(ours, numpy)),
    }
    return [
        by_workload("Wall time against NumPy's pad, reshape and sum", rows, columns),
        summary({"time over NumPy's": (rows, ratio(ours, numpy))}),
    ]
