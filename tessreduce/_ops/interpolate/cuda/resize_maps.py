"""Launches `resize_maps.cu`, which takes two axes of small, dense maps."""

import math
from itertools import accumulate
from typing import NamedTuple

from tessreduce._core.layout import VECTOR_BYTES, ceil_div, power_of_two, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import greatest, least
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from ..tuning import Tuning
from .gather import Axis, Gather, resampling_params

_START_BYTES = 4


class PassShape(NamedTuple):  # `types.cuh` declares it too.
    taps: int
    is_innermost: bool


class _Pass(NamedTuple):
    """It resizes `axis` of a map, which has so many elements outside that axis and inside it."""

    outer: int
    axis: Axis
    inner: int

    @property
    def inputs(self) -> int:
        return self.outer * self.axis.inputs * self.inner

    @property
    def outputs(self) -> int:
        return self.outer * self.axis.outputs * self.inner


def launch(gather: Gather, gpu: Gpu, tuning: Tuning) -> Launch | None:
    problem, batch = gather.problem, gather.axes[0].outputs
    is_small = greatest(problem.x.size, problem.out.size) <= batch * tuning.max_map_elements
    if not (is_small and (passes := _passes(gather))):
        return None
    first, second = passes
    if first.outputs > tuning.max_map_elements or gather.longest_window > tuning.max_taps:
        return None

    # Shared memory holds the box, the results of the first pass, and two tables for each pass.
    in_box = greatest(first.inputs * gather.input.size, second.outputs * gather.output.size)
    in_middle = first.outputs * gather.value.size
    shapes = [PassShape(gather.window(each.axis), each.inner == 1) for each in passes]
    table_sizes = [
        each.axis.outputs * size
        for each, shape in zip(passes, shapes)
        for size in (shape.taps * problem.weight.size, _START_BYTES)
    ]
    room = (tuning.box_bytes - sum(table_sizes)) // (in_box + in_middle)
    if room < 1:
        return None
    maps = least(room, ceil_div(batch, gpu.multiprocessors))
    lines = power_of_two(least(maps, tuning.box_lines))
    per_line = maps // lines
    sizes = lines * per_line * in_box + VECTOR_BYTES, lines * per_line * in_middle, *table_sizes
    middle, *tables, shared_bytes = accumulate([round_up(size, VECTOR_BYTES) for size in sizes])

    def pass_struct(own: _Pass, weights: int, starts: int) -> Struct:
        return Struct(
            resampling=resampling_params(own.axis.resampling),
            outputs=own.axis.outputs,
            inner=own.inner,
            inputs=own.axis.inputs,
            items=per_line * own.outputs,
            weights=weights,
            starts=starts,
        )

    x, out = (Struct(array=batch * n, line=per_line * n) for n in (first.inputs, second.outputs))
    structs = [*map(pass_struct, passes, tables[::2], tables[1::2])]
    constants = {
        "PASSES": len(passes),
        "FIRST": shapes[0],
        "SECOND": shapes[1],
        "LINES": lines,
        "THREADS": tuning.box_block_size,
        "BLOCKS_PER_SM": tuning.box_blocks_per_sm,
    }
    return gather.launch(
        "resize_maps",
        batch * greatest(first.inputs, second.outputs),
        tuning,
        constants,
        grid=(ceil_div(batch, lines * per_line), 1),
        threads=tuning.box_block_size,
        params=Struct(passes=structs, x=x, out=out, middle=middle),
        shared_bytes=shared_bytes,
    )


def _passes(gather: Gather) -> list[_Pass]:
    """Return none unless `x` is a dense array of a batch, rows, columns and perhaps channels.

    Threads meet no bank conflicts as they resize the rows, so that pass gets the larger side,
    unless the other order leaves far less between the passes.
    """
    resized = [index for index, axis in enumerate(gather.axes) if axis.resampling]
    is_aligned = gather.problem.x.misalignment % gather.input.size == 0
    if resized != [1, 2] or not (gather.is_dense and is_aligned):
        return []
    _, rows, columns, *inner = gather.axes
    if rows.ratio >= 2 * gather.window(rows):
        return []  # Half of the rows would be loaded for nothing.
    channels = math.prod([axis.inputs for axis in inner])
    rows_first = [_Pass(1, rows, columns.inputs * channels), _Pass(rows.outputs, columns, channels)]
    rows_last = [_Pass(rows.inputs, columns, channels), _Pass(1, rows, columns.outputs * channels)]
    shrinks = rows.ratio * columns.ratio > 1
    usual, other = (rows_first, rows_last) if shrinks else (rows_last, rows_first)
    return usual if usual[0].outputs <= 2 * other[0].outputs else other
