"""The launch of `columns.cu`."""

from tessreduce._core.layout import ceil_div, round_up
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from .reduce import WARP, Grid, Split, out_struct, reduction_launch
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
    sides = (
        _side(pitch, lanes * pitch, tile_bits, lane_bits, phased=False),
        _side(run.period, run.extent, 0, tile_bits, phased=True),
    )
    shorter, longer = sorted(sides, key=lambda side: ceil_div(side["stop"], side["step"]))
    params = Struct(
        vectors=vectors,
        lanes=lanes,
        window=window.positions,
        threads=threads,
        pitch=pitch,
        run=run.extent,
        runs=window.runs,
        outputs_per_run=run.period,
        run_out=out_struct(run),
        team_bits=lane_bits + tile_bits,
        team=(1 << lane_bits + tile_bits) - 1,
        longer=longer,
        shorter=shorter,
    )
    grid = Grid(
        window.counts, window.across, window.count, threads, split, window.outputs, pitch * lanes
    )
    return reduction_launch("columns", loader, unroll, grid, params)


def _side(stride: int, stop: int, shift: int, bits: int, phased: bool) -> Struct:
    mask, step = (1 << bits) - 1, stride << bits
    return Struct(stride=stride, stop=stop, phased=phased, shift=shift, mask=mask, step=step)
