"""Describes a launch of `columns.cu`."""

from tessreduce._core.layout import ceil_div, round_up
from tessreduce._runtime.cuda.hardware import WARP
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from .reduce import Grid, Split, out_struct, reduction_launch
from .window import TileLoop


def launch(loop: TileLoop, group_size: int, split: Split) -> Launch:
    """`group_size` threads of each block share every vector of its window."""
    window, loader, unroll, _ = loop
    run, vectors = window.run, window.vectors
    threads = round_up(vectors * group_size, WARP)
    pitch = (vectors | (vectors > 2)) * window.width  # An odd count avoids bank conflicts.
    # Each output is finished from shared memory by as many lanes as the block can spare.
    spare_bits = min(max(threads // window.outputs, 1), WARP).bit_length() - 1
    group_bits = min(max(spare_bits - run.tiles.bit_length() + 1, 0), (group_size - 1).bit_length())
    tile_bits = min(spare_bits - group_bits, (run.tiles - 1).bit_length())
    sides = (
        _side(pitch, group_size * pitch, tile_bits, group_bits, phased=False),
        _side(run.period, run.extent, 0, tile_bits, phased=True),
    )
    shorter, longer = sorted(sides, key=lambda side: ceil_div(side["stop"], side["step"]))
    params = Struct(
        vectors=vectors,
        group_size=group_size,
        window=window.positions,
        threads=threads,
        pitch=pitch,
        run=run.extent,
        runs=window.runs,
        outputs_per_run=run.period,
        run_out=out_struct(run),
        lane_bits=group_bits + tile_bits,
        lane_mask=(1 << group_bits + tile_bits) - 1,
        longer=longer,
        shorter=shorter,
    )
    shared = pitch * group_size
    grid = Grid(window.counts, window.across, window.count, threads, split, window.outputs, shared)
    return reduction_launch("columns", loader, unroll, grid, params)


def _side(stride: int, stop: int, shift: int, bits: int, phased: bool) -> Struct:
    mask, step = (1 << bits) - 1, stride << bits
    return Struct(stride=stride, stop=stop, phased=phased, shift=shift, mask=mask, step=step)
