"""Whole training steps."""

from bench.reports.figures import at_most, column, measured, ratio, targets
from bench.reports.layout import Table
from bench.results import AUTO, NATIVE, Row

_LIMITS = {
    "generator-reflect": 0.8,
    "generator-circular": 0.62,
    "generator-tiny": 1.05,
    "video-decoder": 0.8,
    "stylegan2": 0.7,
    "stylegan2-tiny": 1.05,
    "dit": 0.92,
    "dit-compiled": 1.01,
}
"""Of a step's time over stock's."""


def tables(rows: list[Row]) -> list[Table]:
    lines = [
        [
            row["name"],
            {NATIVE: "stock", AUTO: row["change"]}.get(name, name),
            column(measured(name), digits=1, unit=1000)(row),
            column(ratio(measured(name), measured(NATIVE)))(row),
            column(measured(name, key="graph_us"), digits=1, unit=1000)(row),
            column(measured(name, key="peak_bytes"), digits=0, unit=1e6)(row),
            f"{result['error']:.1e}" if "error" in result else "-",
        ]
        for row in rows
        for name, result in row["results"].items()
    ]
    header = ["model", "operations", "ms", "over stock", "as a CUDA graph", "peak MB", "error"]
    time, memory = (
        ratio(measured(AUTO, key=key), measured(NATIVE, key=key)) for key in ("us", "peak_bytes")
    )
    checks = []
    for row in rows:
        if limit := _LIMITS.get(name := row["name"]):
            checks.append(at_most(f"{name}, time over stock's", time(row), limit))
        if name.endswith("compiled"):
            checks.append(at_most(f"{name}, peak memory over stock's", memory(row), 1))
    return [Table("One training step", header, lines), targets(*checks)]
