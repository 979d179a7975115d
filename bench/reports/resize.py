"""Resizes on a GPU."""

from bench.reports import padding
from bench.reports.figures import column, mean, measured, part, ranked, ratio
from bench.reports.layout import Table, by_workload, number
from bench.results import AUTO, INTERPOLATION_PEERS, Row, label


def tables(rows: list[Row]) -> list[Table]:
    own_size, larger = part(rows, "1x"), part(rows, "10x")
    time, by_name = measured(AUTO), {(row["name"], row["dtype"]): row for row in own_size}
    growth = ratio(time, lambda row: time(by_name[row["name"], row["dtype"]]))
    lead = ratio(measured(*INTERPOLATION_PEERS), time)
    leads, scratch = ranked(own_size, lead), ranked(rows, measured(AUTO, key="scratch_bytes"))
    lines = [["most bytes beyond the results", number(most, 0), ""] for most, _ in scratch[:1]]
    if leads:
        lines.append(["best peer over ours, geometric mean", number(mean(own_size, lead)), ""])
        lines.append(["best peer over ours, least", number(leads[-1][0]), label(leads[-1][1])])
    return [
        *padding.floor_tables(own_size, INTERPOLATION_PEERS),
        by_workload("Time at ten times the size, over its own", larger, {AUTO: column(growth)}),
        Table("Summary", ["what", "figure", "row"], lines),
    ]
