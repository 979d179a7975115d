"""What each changed constant does to device time."""

from bench.reports.figures import mean, measured, over_floor, part, ranked, ratio
from bench.reports.layout import Table, number
from bench.results import FLOOR, KERNEL, Row, label


def tables(rows: list[Row]) -> list[Table]:
    groups = {name: part(rows, name) for name in dict.fromkeys(row["part"] for row in rows)}
    figures = {"as they are, over the floor": over_floor(KERNEL)}
    for name in rows[0]["results"]:
        if name not in (KERNEL, FLOOR):
            figures[f"{name}, over that"] = ratio(measured(name), measured(KERNEL))
    lines = [
        [
            name,
            *(number(mean(group, figure), 3) for group in groups.values()),
            ", ".join(f"{label(row)} {value:.2f}" for value, row in ranked(rows, figure)[:1]),
        ]
        for name, figure in figures.items()
    ]
    return [Table("Geometric means of device time", ["constants", *groups, "worst row"], lines)]
