"""Draws a run of the models suite: each training step's time, over stock PyTorch's."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.reports.figures import measured, ranked, ratio
from bench.results import AUTO, NATIVE

# Label and colour. The colours stay distinct to colour-blind readers.
_STYLES = {
    "patched": ("unchanged, with patch_torch()", "#0072B2"),
    "converted": ("edited to call tessreduce", "#E69F00"),
}


def draw(record: dict[str, Any]) -> Figure:
    timed = ranked(record["rows"], ratio(measured(AUTO), measured(NATIVE)))
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(timed)), layout="constrained")
    panel = figure.subplots()
    for change, (label, colour) in _STYLES.items():
        shares, rows = [], []
        for share, row in reversed(timed):
            if row["change"] == change:
                shares.append(share)
                rows.append(row)
        bars = panel.barh([row["name"] for row in rows], shares, 0.7, color=colour, label=label)
        times = [[measured(name)(row) / 1000 for name in (NATIVE, AUTO)] for row in rows]
        labels = [f"{stock:.1f} to {ours:.1f} ms" for stock, ours in times]
        panel.bar_label(bars, labels, padding=4, fontsize=9, bbox={"color": "white", "pad": 1})
    panel.axvline(1, color="#555555", linewidth=1, zorder=0)
    panel.invert_yaxis()
    panel.margins(x=0.22, y=0.02)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    panel.tick_params(axis="y", length=0)
    panel.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle(f"Time of a training step, over stock PyTorch's, {record['machine']['device']}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
