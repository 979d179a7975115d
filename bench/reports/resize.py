"""Resizes on a GPU."""

from bench.reports import padding
from bench.reports.figures import (
    at_least,
    at_most,
    column,
    each_at_most,
    mean,
    measured,
    over_floor,
    part,
    ranked,
    ratio,
    targets,
)
from bench.reports.layout import Table, by_workload, number
from bench.results import AUTO, INTERPOLATION_PEERS, Row, label


def tables(rows: list[Row]) -> list[Table]:
    own_size, larger = part(rows, "1x"), part(rows, "10x")
    time, peer = measured(AUTO), measured(*INTERPOLATION_PEERS)
    by_name = {(row["name"], row["dtype"]): row for row in own_size}
    growth = ratio(time, lambda row: time(by_name[row["name"], row["dtype"]]))
    scratch = ranked(rows, measured(AUTO, key="scratch_bytes"))
    most_scratch = [[number(size, 0), label(row)] for size, row in scratch[:1]]
    return [
        *padding.floor_tables(own_size, INTERPOLATION_PEERS),
        by_workload("Time at ten times the size, over its own", larger, {AUTO: column(growth)}),
        Table("Most scratch", ["bytes", "row"], most_scratch),
        targets(
            at_most("over the floor, geometric mean", mean(own_size, over_floor(AUTO)), 1.4),
            each_at_most("over the floor", own_size, over_floor(AUTO), 2),
            each_at_most("over the best peer that ran", own_size, ratio(time, peer), 1),
            at_least("that peer over ours, geometric mean", mean(own_size, ratio(peer, time)), 2),
            each_at_most("time at ten times the size, over its own", larger, growth, 11),
        ),
    ]
