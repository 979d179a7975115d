"""Host time, beside the array library's own."""

from bench.reports.figures import at_most, column, measured, ratio, targets
from bench.reports.layout import Table
from bench.results import AUTO, NATIVE, Row

_LIMITS = {
    "backward": ("`sum`", 1.15),
    "backward on CuPy": ("CuPy's `sum`", 1),
    "multiply": ("`x * s`", 1.2),
    "multiply, tiled": ("`x * s.repeat()`", 0.7),
    "add": ("`x + s`", 1.4),
    "affine": ("`torch.addcmul`", 0.85),
    "pad": ("`F.pad`", 1.3),
    "pad, alone": ("`F.pad`", 1.3),
    "interpolate": ("`F.interpolate`", 1.3),
    "interpolate, alone": ("`F.interpolate`", 1.3),
    "interpolate at a new size": ("`F.interpolate`", None),
    "a bias at a new length": ("`x + s`", 7),
    "a bias at a length seen": ("`x + s`", 1.5),
    "a large bias at a new length": ("`x + s.to(x.dtype)`", 2),
    "a large bias at a length seen": ("`x + s.to(x.dtype)`", None),
    "a pad at a new length": ("`F.pad`", 2),
    "a pad at a length seen": ("`F.pad`", None),
}
"""Each row's peer, and how many times as long we may take."""


def tables(rows: list[Row]) -> list[Table]:
    ours, theirs = measured(AUTO), measured(NATIVE)
    slowdown = ratio(ours, theirs)
    cells = column(ours, digits=1), column(theirs, digits=1), column(slowdown)
    lines, checks = [], []
    for row in rows:
        peer, limit = _LIMITS.get(row["name"], ("-", None))
        lines.append([row["name"], peer, *(cell(row) for cell in cells)])
        if limit:
            checks.append(at_most(f"{row['name']}, over {peer}", slowdown(row), limit))
        elif row["name"] == "the slowest plan":
            checks.append(at_most("microseconds for the slowest plan", ours(row), 3000))
    header = ["call", "peer", f"{AUTO}, us", "peer, us", "ratio"]
    return [Table("Host time", header, lines), targets(*checks)]
