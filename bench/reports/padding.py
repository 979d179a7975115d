"""Pads, upsampling and block scales."""

from bench.reports.figures import (
    at_most,
    column,
    each_at_most,
    mean,
    measured,
    over_floor,
    present,
    ranked,
    ratio,
    targets,
)
from bench.reports.layout import Column, Table, by_workload, number
from bench.results import AUTO, FLOOR, RESIZING_PEERS, Row


def floor_tables(rows: list[Row], peers: tuple[str, ...]) -> list[Table]:
    names = present(rows, (AUTO, *peers))
    columns = {"floor, us": column(measured(FLOOR), digits=0)} | {n: _cell(n) for n in names}
    means = [
        [
            name,
            str(len(order := ranked(rows, over_floor(name)))),
            number(mean(rows, over_floor(name))),
            number(order[0][0]),
            str(sum(_varies(row, name) for row in rows)),
        ]
        for name in names
    ]
    return [
        by_workload("Forward plus backward over the floor; ! where bits vary", rows, columns),
        Table("Over the floor", ["contender", "rows", "geometric mean", "worst", "!"], means),
    ]


def tables(rows: list[Row]) -> list[Table]:
    ours, scratch = over_floor(AUTO), measured(AUTO, key="scratch_bytes")
    return [
        *floor_tables(rows, RESIZING_PEERS),
        targets(
            at_most("over the floor, geometric mean", mean(rows, ours), 1.25),
            each_at_most("over the floor", rows, ours, 1.6),
            each_at_most(
                "over the best peer", rows, ratio(measured(AUTO), measured(*RESIZING_PEERS)), 1.15
            ),
            at_most("rows whose bits vary", sum(_varies(row, AUTO) for row in rows), 0),
            each_at_most("MB beyond the results", rows, ratio(scratch, lambda row: 1e6), 4),
        ),
    ]


def _varies(row: Row, contender: str) -> bool:
    return not row["results"].get(contender, {}).get("same_bits", True)


def _cell(contender: str) -> Column:
    return lambda row: column(over_floor(contender))(row) + "!" * _varies(row, contender)
