"""The launch of `columns.cu`."""

from ...._core.layout import ceil_div, round_up
from ..launch import Launch
from ..params import Struct
from .reduce import WARP, Grid, Items, Split, items_of, out_struct, reduction_launch
from .window import TileLoop


def launch(loop: TileLoop, lanes: int, split: Split) -> Launch:
    """`lanes` threads of each block share every vector of its window."""
    window, loader, unroll, _ = loop
    run, vectors = window.run, window.vectors
    threads = round_up(vectors * lanes, WARP)
    pitch = (vectors | (vectors > 2)) * window.width  # An odd count, against bank conflicts.
    # As many threads share an output in shared memory as the block has to spare.
    team_bits = min(max(threads // window.outputs, 1), WARP).bit_length() - 1
    lane_bits = min(max(team_bits - (run.tiles.bit_length() - 1), 0), (lanes - 1).bit_length())
    tile_bits = min(team_bits - lane_bits, (run.tiles - 1).bit_length())
    params = Struct(
        vectors=vectors,
        lanes=lanes,
        pitch=pitch,
        run=run.extent,
        runs=window.runs,
        outputs_per_run=run.period,
        run_out=out_struct(run),
        lane_bits=lane_bits,
        tile_bits=tile_bits,
        lanes_are_inner=ceil_div(lanes, 1 << lane_bits) > ceil_div(run.tiles, 1 << tile_bits),
    )
    windows = Items(ceil_div(window.across.period, window.runs), window.runs * run.extent)
    items = [windows, *items_of(window.axes[1:])]
    grid = Grid(items, window.across, window.count, threads, split, window.outputs, pitch * lanes)
    return reduction_launch("columns", loader, unroll, grid, params)
