"""Draws a run of the models suite: each training step's time, over stock PyTorch's."""

from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bench.reports.figures import measured, ranked
from bench.reports.models import in_groups, over
from bench.results import AUTO, COMPILED, NATIVE, Row

# Label and colour. The colours stay distinct to colour-blind readers.
_STYLES = {
    "patched": ("unchanged, with patch_torch()", "#0072B2"),
    "converted": ("edited to call tessreduce", "#E69F00"),
}
# Each panel has a label, the contender that ours is compared with, and the figure's key.
_PANELS = (
    ("GPU time, over stock's", NATIVE, "gpu_us"),
    ("Wall time, over stock's", NATIVE, "us"),
    ("Wall time without compiling,\nover compiled stock's", COMPILED, "us"),
)


def draw(record: dict[str, Any]) -> Figure:
    rows = in_groups(record["rows"])
    shown = [panel for panel in _PANELS if ranked(rows, over(*panel[1:]))] or _PANELS[:1]
    size = 3.6 + 3.4 * len(shown), 1.8 + 0.28 * len(rows)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for panel, (label, stock, key) in zip(panels, shown):
        _draw_bars(panel, rows, stock, key)
        panel.set_xlabel(label)
    panels[0].set_yticks(range(len(rows)), [row["name"] for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    panels[0].set_ylabel("Model, the third-party ones first")
    figure.suptitle(f"One training step with tessreduce, {record['machine']['device']}")
    handles = [Patch(label=label, color=colour) for label, colour in _STYLES.values()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw_bars(panel: Axes, rows: list[Row], stock: str, key: str) -> None:
    """The times are written in a column beside the panel, where no bar or line can reach them."""
    for place, row in enumerate(rows):
        text = "-"
        if (share := over(stock, key)(row)) is not None:
            panel.barh(place, share, 0.7, color=_STYLES[row["change"]][1])
            before, after = (measured(name, key=key)(row) / 1000 for name in (stock, AUTO))
            text = f"{before:.1f} to {after:.1f} ms"
        panel.text(1.02, place, text, transform=panel.get_yaxis_transform(), va="center", size=9)
    for place, (above, below) in enumerate(pairwise(rows)):
        if above.get("group") != below.get("group"):
            panel.axhline(place + 0.5, color="#BBBBBB", linewidth=0.8)
    panel.axvline(1, color="#555555", linewidth=1)
    panel.set_xlim(left=0)
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2.5, 5, 10]))
    panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.tick_params(axis="y", length=0)
    panel.spines[["top", "right", "left"]].set_visible(False)
