"""Describes a launch of `rows.cu`."""

from tessreduce._core.layout import ceil_div
from tessreduce._runtime.cuda.hardware import WARP
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access

from .reduce import Grid, Split, out_access, reduction_launch
from .window import Kind, TileLoop


def launch(loop: TileLoop, group_size: int, split: Split) -> Launch:
    """`group_size` threads of each block share an item. It is a power of two."""
    (window, loader, unroll, _), is_vector = loop, loop.window.kind is Kind.VECTOR
    threads = max(group_size, loop.tuning.min_rows_block_size)
    spread, items = WARP // group_size if is_vector else 1, threads // group_size
    params = Struct(
        group_bits=group_size.bit_length() - 1,
        spread_bits=spread.bit_length() - 1,
        group_mask=(group_size - 1) * spread,
        block_items=items,
        items=window.count,
    )
    grid = Grid(window.counts, window.across, ceil_div(window.count, items), threads, split, items)
    access = out_access(loader) if is_vector else Access.STRIDED
    return reduction_launch(
        "rows", loader, unroll, grid, params, COLLAPSES=not is_vector, OUT_ACCESS=access
    )
