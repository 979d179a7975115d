"""Chooses how far each thread of `resize_rows.cu` goes, by a model of the time that it takes.

Long threads spread the cost of computing their weights, and read fewer rows twice. Short ones fill
the GPU more evenly, and write more nearly in order, which memory does faster.
"""

import math
from typing import NamedTuple

from tessreduce._core.layout import ceil_div, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import greatest, least, one_step
from tessreduce._runtime.cuda.hardware import WARP

from ..tuning import Tuning
from .gather import Gather, evenly
from .thread_shape import Roles, ThreadShape


class Schedule(NamedTuple):
    segment: int
    """A thread makes so many output rows."""
    threads: list[int]
    """There are so many along each thread axis. A longer batch takes them several turns."""
    block_size: int
    blocks: int
    """So many blocks hold the threads of one segment."""
    grid: int


def choose(gather: Gather, roles: Roles, shape: ThreadShape, gpu: Gpu, tuning: Tuning) -> Schedule:
    columns, rows, problem = shape.columns, roles.rows, gather.problem
    threads = [axis.outputs for axis in roles.thread_axes]
    threads[-1] = ceil_div(threads[-1], columns.width)
    threads[roles.row_index] = ceil_div(threads[roles.row_index], columns.group)
    batch = ceil_div(threads[0], 1 if roles.planes.resampling else shape.lines)
    per_entry = math.prod(threads[1:]) * columns.sharers
    plane_blocks = ceil_div(roles.planes.outputs, shape.lines)
    length = max(rows.inputs, rows.outputs) if shape.slide == "sums" else rows.outputs

    def with_steps(steps: int) -> Schedule:
        segment = evenly(rows.outputs, steps * rows.outputs // length)
        entries = ceil_div(batch, greatest(steps // length, 1))
        size = round_up(evenly(entries * per_entry, tuning.block_size), WARP)
        blocks = ceil_div(entries * per_entry, size)
        grid = blocks * ceil_div(rows.outputs, segment) * plane_blocks
        return Schedule(segment, [entries, *threads[1:]], size, blocks, grid)

    setup, per_input, per_output = _costs(gather, roles, shape, tuning)
    resident = gpu.multiprocessors * shape.blocks_per_sm * tuning.block_size
    saturating = gpu.threads // tuning.saturating_divisor
    stored_bytes = shape.lines * columns.group * columns.width * gather.output.size
    x_bytes, out_bytes = problem.x.nbytes, problem.out.nbytes

    def time(each: Schedule) -> float:
        """It is counted in the bytes that memory could move meanwhile."""
        turns, inputs = ceil_div(batch, each.threads[0]), gather.window(rows, each.segment)
        if shape.slide == "inputs":
            inputs = least(inputs, each.segment * shape.taps)
        count = each.grid * each.block_size
        work = count * (setup + turns * (inputs * per_input + each.segment * per_output))
        rereads = greatest(inputs / (each.segment * rows.ratio), 1)
        written = turns * each.segment * stored_bytes
        disorder: float = (written / tuning.ordered_bytes) ** tuning.disorder
        total = work / tuning.cost_per_byte + x_bytes * rereads + out_bytes * disorder
        # Under half a wave, time still falls with the threads, until too few hide the latencies.
        wave = least(resident, greatest(2 * count, saturating))
        return total * round_up(count, wave) / count

    times = [time(with_steps(steps)) for steps in tuning.candidate_steps]
    return with_steps(_quickest(tuning.candidate_steps, *times))


@one_step
def _quickest(candidates: tuple[int, ...], *times: float) -> int:
    return candidates[times.index(min(times))]


def _costs(gather: Gather, roles: Roles, shape: ThreadShape, tuning: Tuning) -> tuple[int, ...]:
    """Return what it costs a thread to start, to take an input row, and to give an output row."""
    columns, filter = shape.columns, gather.problem.filter
    samples = columns.depth if gather.problem.is_adjoint else columns.group
    weights = columns.depth * columns.group * tuning.weight_cost
    weights += samples * filter.antialias * tuning.normalising_cost

    values, gathers = shape.lines * columns.group * columns.width, shape.lines
    products = columns.group + (gather.input != gather.value)
    per_gather = columns.depth * columns.width * products + columns.depth // columns.run
    if roles.planes.resampling:
        per_gather, gathers = per_gather + values, gather.window(roles.planes, shape.lines)
    per_row = shape.taps * values + tuning.row_cost
    return (
        tuning.setup_cost + weights * filter.radius,
        per_row + gathers * (per_gather + tuning.line_cost),
        per_row + shape.lines * (tuning.line_cost + columns.realigns * tuning.realigning_cost),
    )
