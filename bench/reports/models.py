"""Whole training steps."""

from collections.abc import Iterator

from bench.reports.figures import (
    Figure,
    Target,
    at_most,
    column,
    each_at_most,
    mean,
    measured,
    ranked,
    ratio,
    targets,
)
from bench.reports.layout import Column, Table, number
from bench.results import AUTO, COMPILED, COMPILED_OURS, CONTROL, GROUPS, NATIVE, THIRD_PARTY, Row

_THIRD_PARTY_MODELS = 10
_NEW_LENGTHS = "hifigan-new-lengths"

# These limit a step's time over stock's.
_GPU_LIMITS = {
    "upernet": 0.5,
    "segformer": 0.79,
    "sam2-encoder": 0.92,
    "encodec": 0.72,
    "hifigan": 0.91,
    "upernet-deterministic": 0.25,
    "segformer-deterministic": 0.25,
    "head-compiled": 0.7,
}
_WALL_LIMITS = {
    _NEW_LENGTHS: 1.05,
    "generator-reflect": 0.8,
    "generator-circular": 0.62,
    "generator-tiny": 1.05,
    "video-decoder": 0.8,
    "stylegan2": 0.7,
    "stylegan2-tiny": 1.05,
    "dit": 0.92,
    "dit-compiled": 1.01,
}


def over(stock: str, key: str, contender: str = AUTO) -> Figure:
    return ratio(measured(contender, key=key), measured(stock, key=key))


def in_groups(rows: list[Row]) -> list[Row]:
    """Puts the third-party models first."""
    rank = {group: index for index, group in enumerate(GROUPS)}
    return sorted(rows, key=lambda row: rank.get(row.get("group"), len(rank)))


def tables(rows: list[Row]) -> list[Table]:
    rows = in_groups(rows)
    return [
        _steps(rows),
        _against_compiled(rows),
        _graphs(rows),
        _gradients(rows),
        _calls(rows),
        targets(*_targets(rows)),
    ]


def _table(title: str, rows: list[Row], columns: list[tuple[str, Column]]) -> Table:
    lines = [[row["name"], *(cell(row) for _, cell in columns)] for row in rows]
    return Table(title, ["model", *(heading for heading, _ in columns)], lines)


def _milliseconds(contender: str, key: str) -> Column:
    return column(measured(contender, key=key), digits=1, unit=1000)


def _figures(stock: str, others: dict[str, str]) -> list[tuple[str, Column]]:
    """Each of stock's figures is followed by those of the others over it."""
    columns = []
    for heading, key, cell in (
        ("GPU ms", "gpu_us", _milliseconds(stock, "gpu_us")),
        ("wall ms", "us", _milliseconds(stock, "us")),
        ("peak MB", "peak_bytes", column(measured(stock, key="peak_bytes"), digits=0, unit=1e6)),
    ):
        columns.append((heading, cell))
        columns += [(label, column(over(stock, key, name), 3)) for label, name in others.items()]
    return columns


def _steps(rows: list[Row]) -> Table:
    figures = _figures(NATIVE, {"ours": AUTO, "control": CONTROL})
    title = "One training step: stock's figures, each with ours and the control's over it"
    return _table(title, rows, [("change", lambda row: row["change"]), *figures])


def _against_compiled(rows: list[Row]) -> Table:
    figures = _figures(COMPILED, {"patched": AUTO, "patched and compiled": COMPILED_OURS})
    title = "Compiled stock's figures, each with the patched model's over it"
    return _table(title, [row for row in rows if COMPILED in row["results"]], figures)


def _graphs(rows: list[Row]) -> Table:
    lines = [
        [
            row["name"],
            {NATIVE: "stock", AUTO: row["change"]}.get(name, name),
            *(_milliseconds(name, key)(row) for key in ("us", "graph_us")),
        ]
        for row in rows
        for name, result in row["results"].items()
        if "graph_us" in result
    ]
    header = ["model", "operations", "wall ms", "as a CUDA graph"]
    return Table("Steps that are bound by the host", header, lines)


def _gradients(rows: list[Row]) -> Table:
    def scientific(key: str) -> Column:
        figure = measured(AUTO, key=key)
        return lambda row: "-" if (value := figure(row)) is None else f"{value:.1e}"

    columns = [(key, scientific(key)) for key in ("error", "tolerance")]
    columns.append(("share of parameters compared", lambda row: number(row.get("share_compared"))))
    return _table("Our gradients against stock's", rows, columns)


def _calls(rows: list[Row]) -> Table:
    lines = []
    for row in rows:
        result = row["results"].get(AUTO, {})
        for name, (ours, stock) in result.get("counts", {}).items():
            checked, _ = result.get("checked", {}).get(name, ("-", "-"))
            lines.append([row["name"], name, *map(str, (ours, stock, checked))])
    header = ["model", "operation", "ours", "stock", "ours in the check"]
    return Table("Calls that the patch saw in one step", header, lines)


def _beyond_noise(row: Row) -> float | None:
    """Returns our wall time over stock's, less the control's distance from stock."""
    ours, control = (over(NATIVE, "us", name)(row) for name in (AUTO, CONTROL))
    return None if ours is None else ours - abs((control or 1) - 1)


def _targets(rows: list[Row]) -> Iterator[Target]:
    gpu_time, wall_time, memory = (over(NATIVE, key) for key in ("gpu_us", "us", "peak_bytes"))
    if third_party := [row for row in rows if row.get("group") == THIRD_PARTY]:
        is_whole = len(ranked(third_party, gpu_time)) == _THIRD_PARTY_MODELS
        what = "the ten third-party models, GPU time over stock's, geometric mean"
        yield at_most(what, mean(third_party, gpu_time) if is_whole else None, 0.86)
    for row in rows:
        if limit := _GPU_LIMITS.get(name := row["name"]):
            yield at_most(f"{name}, GPU time over stock's", gpu_time(row), limit)
        if limit := _WALL_LIMITS.get(name):
            yield at_most(f"{name}, wall time over stock's", wall_time(row), limit)
        if name == "dit-compiled":
            yield at_most(f"{name}, peak memory over stock's", memory(row), 1)
    if patched := [r for r in rows if r["change"] == "patched" and r["name"] != _NEW_LENGTHS]:
        what = "patched wall time over stock's, beyond the control's noise"
        yield each_at_most(what, patched, _beyond_noise, 1.02)
