"""Draws each mode's matrix for the manual: `python -m bench.charts.taps docs/taps.png`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import tessreduce

_FILTERS = {
    **{mode: {"mode": mode} for mode in ("nearest", "nearest-exact", "area", "linear", "cubic")},
    "linear,\nalign_corners": {"mode": "linear", "align_corners": True},
    "linear,\nantialias": {"mode": "linear", "antialias": True},
    "cubic,\nantialias": {"mode": "cubic", "antialias": True},
}
_EXTENTS = (5, 12), (12, 5)


def draw() -> Figure:
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    panels = figure.subplots(2, len(_FILTERS), height_ratios=(12 / 5, 0.6))
    for row, (inputs, outputs) in zip(panels, _EXTENTS, strict=True):
        for panel, (name, options) in zip(row, _FILTERS.items(), strict=True):
            matrix = tessreduce.interpolate(np.eye(inputs), outputs, axes=0, **options)
            taps = np.ma.masked_equal(matrix, 0)
            shades = panel.pcolormesh(
                taps, cmap="RdBu", vmin=-1, vmax=1, edgecolor="#cccccc", lw=0.4
            )
            panel.scatter(*(np.argwhere(matrix).T[::-1] + 0.5), s=2, color="#333333")
            panel.set(xticks=[], yticks=[], aspect="equal", xlabel=f"{inputs} inputs")
            panel.set_title(name if inputs < outputs else "", fontsize=10)
            panel.invert_yaxis()
        row[0].set_ylabel(f"{outputs} outputs")
    figure.colorbar(shades, ax=panels, label="weight; a dot marks each tap", shrink=0.8, pad=0.02)
    return figure


if __name__ == "__main__":
    draw().savefig(sys.argv[1], dpi=110)
