"""The launch of `rows.cu`."""

from tessreduce._core.layout import ceil_div
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access

from .reduce import WARP, Grid, Split, out_access, reduction_launch
from .window import Kind, TileLoop

LEAST_THREADS = 128


def launch(loop: TileLoop, lanes: int, split: Split) -> Launch:
    """`lanes` threads of each block share an item: a power of two."""
    window, loader, unroll, _ = loop
    threads, keeps_vectors = max(lanes, LEAST_THREADS), window.kind is Kind.VECTOR
    spread, items = WARP // lanes if keeps_vectors else 1, threads // lanes
    params = Struct(
        lane_bits=lanes.bit_length() - 1,
        spread_bits=spread.bit_length() - 1,
        team=(lanes - 1) * spread,
        block_items=items,
        items=window.count,
    )
    return reduction_launch(
        "rows",
        loader,
        unroll,
        Grid(window.counts, window.across, ceil_div(window.count, items), threads, split, items),
        params,
        COLLAPSES=not keeps_vectors,
        OUT_ACCESS=out_access(loader) if keeps_vectors else Access.STRIDED,
    )
