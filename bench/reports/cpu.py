"""The array-api backend against NumPy."""

from bench.reports.figures import at_least, column, each_at_most, mean, measured, ratio, targets
from bench.reports.layout import Table, by_workload
from bench.results import AUTO, Row


def tables(rows: list[Row]) -> list[Table]:
    ours, numpy = measured(AUTO), measured("numpy")
    columns = {
        f"{AUTO}, ms": column(ours, unit=1000),
        "numpy, ms": column(numpy, unit=1000),
        "speed-up": column(ratio(numpy, ours)),
    }
    return [
        by_workload("Wall time against NumPy's pad, reshape and sum", rows, columns),
        targets(
            each_at_most("time less 20 us, over NumPy's", rows, ratio(ours, numpy, 20), 1.2),
            at_least("speed-up, geometric mean", mean(rows, ratio(numpy, ours)), 2.5),
        ),
    ]
