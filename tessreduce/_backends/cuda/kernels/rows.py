"""The launch of `rows.cu`."""

from ...._core.layout import ceil_div
from ..launch import Launch
from ..params import Struct
from .reduce import Grid, Split, items_of, reduction_launch
from .window import TileLoop

LEAST_THREADS = 256


def launch(loop: TileLoop, lanes: int, split: Split) -> Launch:
    """`lanes` threads of each block share an output: a power of two."""
    window, loader, unroll, _ = loop
    threads = max(lanes, LEAST_THREADS)
    items, outputs = items_of(loader.problem.axes), threads // lanes
    grid = Grid(items, window.across, ceil_div(window.count, outputs), threads, split, outputs)
    return reduction_launch("rows", loader, unroll, grid, Struct(lane_bits=lanes.bit_length() - 1))
