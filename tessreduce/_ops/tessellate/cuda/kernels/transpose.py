"""Describes a launch of `transpose.cu`."""

import math
from collections.abc import Sequence
from typing import Any

from tessreduce._core.layout import VECTOR_BYTES, ceil_div, power_of_two, reach, round_up
from tessreduce._core.variables import gcd
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct
from tessreduce._runtime.cuda.vectors import Access, Operand

from ...axes import Axes
from ...problems import Expand, Source
from ...tuning import Tuning
from . import indices, operation
from .box import Boxes


def launch(
    problem: Expand, each_axes: list[Axes], lengths: Sequence[int], tuning: Tuning
) -> Launch:
    """The sources have the same axes, with the strides of `out`. None wraps along the first."""
    boxes, length = Boxes(each_axes[0], lengths, [Operand.of(problem.out)]), lengths[0]
    extent, threads = boxes.axes[0].extent, tuning.transpose_block_size
    widest = max([dtype.size for dtype in problem.dtypes])
    width = min(VECTOR_BYTES // widest, tuning.expand_max_width, power_of_two(length))
    vectors = ceil_div(length, width)
    lanes = min(tuning.transpose_lanes, vectors)
    unroll = power_of_two(min(tuning.expand_unroll, ceil_div(vectors, lanes)))
    items = round_up(ceil_div(vectors, unroll), lanes)

    padded = [*map(indices.pad_to_compiled_rank, each_axes)]
    accesses = [_access(*each, width, length) for each in zip(problem.sources, each_axes)]
    constants: dict[str, Any] = operation.constants(problem, padded) | {
        "BIG_ARRAYS": 1,
        "STAGED_ARRAYS": 1,
        "RANK": len(boxes.axes),
        "WIDTH": width,
        "WHOLE_VECTORS": gcd(extent, length) % width == 0,
        "UNROLL": unroll,
        "THREADS": threads,
        "BLOCKS": tuning.transpose_blocks_per_sm,
        "ACROSS": boxes.places[0].across,
        "SRC_ACCESS": accesses[0],
        "BIAS_ACCESS": accesses[-1],
    }
    maps = [indices.index_map_struct(own, constants["MAPS"]) for own in padded]
    sources = [
        Struct(index_map=index_map, end=reach(layout.shape, layout.strides)[1] + 1)
        for index_map, (_, layout) in zip(maps, problem.sources)
    ]
    struct = boxes.struct([items, *boxes.lengths[1:]])
    params = Struct(boxes=struct, lanes=lanes, step=items * width, sources=sources)
    bits = indices.index_bits(tuning, indices.span(padded[0], 0), *map(indices.map_span, padded))
    own = operation.launch(problem, "transpose", bits, constants, math.prod(boxes.counts), params)
    return own._replace(shared_bytes=boxes.shared_bytes)


def _access(source: Source, axes: Axes, width: int, length: int) -> Access:
    inner, *outer = axes
    steps = inner.shift, length * (length < inner.extent), *[axis.small_stride for axis in outer]
    return Operand.of(source.layout).access(width, inner.small_stride, *steps)
