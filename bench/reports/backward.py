"""`backward` on the workloads: every contender against the floor."""

from bench.cases import WORKLOADS
from bench.reports.figures import (
    at_least,
    at_most,
    choice_table,
    each_at_most,
    floor_table,
    mean,
    measured,
    over_floor,
    present,
    ranked,
    ratio,
    regret_target,
    targets,
)
from bench.reports.layout import Table, number
from bench.results import AUTO, CUTENSOR, KERNEL, OURS, PEERS, Row, label


def tables(rows: list[Row]) -> list[Table]:
    contenders = (*OURS, *PEERS)
    return [
        floor_table("Device time", rows, contenders, auto=lambda row: row.get("backend", "-")),
        floor_table("CUDA-graph replay time", rows, contenders, key="graph_us"),
        _summary(rows),
        _losses(rows),
        choice_table(rows),
        _targets(rows),
    ]


def _summary(rows: list[Row]) -> Table:
    groups = {name: [name] for name in present(rows, (*OURS, *PEERS))}
    if peers := present(rows, PEERS):
        groups["best peer of each row"] = peers
    lines = []
    for name, members in groups.items():
        order = ranked(rows, over_floor(*members))
        means = (mean(rows, over_floor(*members, key=key)) for key in ("us", "graph_us"))
        worst = ", ".join(f"{label(row)} {value:.2f}" for value, row in order[:2])
        lines.append([name, str(len(order)), *(number(value, 3) for value in means), worst])
    header = ["contender", "rows", "device time", "graph replay", "worst device times"]
    return Table("Geometric means, as multiples of the floor", header, lines)


def _losses(rows: list[Row]) -> Table:
    lines = []
    for peer in present(rows, PEERS):
        order = ranked(rows, ratio(measured(AUTO), measured(peer)))
        lost = [f"{label(row)} {value:.2f}" for value, row in order if value > 1]
        clearly = sum(value > 1.05 for value, _ in order)
        lines.append([peer, str(len(order)), str(len(lost)), str(clearly), ", ".join(lost[:2])])
    header = ["peer", "rows", "it is faster", "by over 5%", "our worst times over its"]
    return Table("Where peers win", header, lines)


def _targets(rows: list[Row]) -> Table:
    single = [row for row in rows if row["dtype"] == "float32"]
    stylegan = [row for row in single if row["name"] in ("style-32", "bias-64")]
    ours, direct = measured(CUTENSOR), measured("cutensor")
    average, worst = (1.09, 1.5) if all(row["name"] in WORKLOADS for row in rows) else (1.2, 1.7)
    to_peer, to_peer_replayed = (
        ratio(measured(AUTO, key=key), measured(*PEERS, key=key), allowance=0.5)
        for key in ("us", "graph_us")
    )
    return targets(
        at_most("auto over the floor, geometric mean", mean(rows, over_floor(AUTO)), average),
        each_at_most("auto over the floor", rows, over_floor(AUTO), worst),
        each_at_most("auto less 0.5 us, over the best peer", rows, to_peer, 1.15),
        each_at_most("the same in graph replay", rows, to_peer_replayed, 1.15),
        regret_target(rows),
        each_at_most("cutensor backend over a direct call", single, ratio(ours, direct), 1.05),
        at_least("its float32 speed-up, geometric mean", mean(single, ratio(direct, ours)), 1.12),
        each_at_most("StyleGAN, kernel over the floor", stylegan, over_floor(KERNEL), 1.12),
        each_at_most("StyleGAN, cutensor over the floor", stylegan, over_floor(CUTENSOR), 1.25),
    )
