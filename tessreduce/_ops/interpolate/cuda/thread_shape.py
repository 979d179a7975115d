"""Chooses what one thread of `resize_rows.cu` holds, which the kernel is compiled for."""

from typing import Literal, NamedTuple, Self, TypeAlias

from tessreduce._core.layout import (
    VECTOR_BYTES,
    ceil_div,
    next_power_of_two,
    power_of_two,
    round_up,
)
from tessreduce._runtime.cuda.hardware import WARP
from tessreduce._runtime.cuda.vectors import Operand

from ..tuning import Tuning
from .gather import ABSENT, Axis, Gather, evenly

Slide: TypeAlias = Literal["none", "inputs", "sums"]

_WORD_BYTES = 4
_REGISTERS_PER_SM, _REGISTER_UNIT = 65536, 8
_REALIGNED_GROUP = 4
"""`RowStore` realigns so many outputs, if they have 2 or 4 bytes each."""


class Roles(NamedTuple):
    """The resized axes get their parts from the innermost on. Others are `ABSENT`."""

    thread_axes: list[Axis]
    """Threads are laid over these: the batch first, and `row` among them."""
    row_index: int
    rows: Axis
    planes: Axis

    @classmethod
    def of(cls, axes: list[Axis]) -> Self:
        """A lone axis that is not the innermost is slid down, and no row is then resized."""
        outer = [index for index, axis in enumerate(axes) if axis.resampling]
        row = outer.pop() if outer[1:] or axes[-1].resampling else len(axes) - 1
        rows, planes, *_ = *[axes[index] for index in outer[::-1]], ABSENT, ABSENT
        kept = [axis for index, axis in enumerate(axes) if index not in outer]
        return cls(kept, row - len(outer), rows, planes)

    @property
    def row(self) -> Axis:
        return self.thread_axes[self.row_index]


class Columns(NamedTuple):
    """A thread makes `group` outputs along a row, or `width` channels of one."""

    group: int = 1
    width: int = 1
    depth: int = 1
    """It loads so many inputs of the row for them,"""
    run: int = 1
    """in vectors of so many."""
    sharers: int = 1
    """So many threads split a longer window."""
    stored: int = 1
    """It stores vectors of so many elements."""
    realigns: bool = False


class ThreadShape(NamedTuple):
    columns: Columns
    lines: int
    """A thread has such columns in so many entries of the batch, or in so many planes."""
    slide: Slide
    taps: int
    """It keeps so many rows as it slides."""
    unroll: int
    """It loads so many input rows together, or so many input planes."""
    blocks_per_sm: int
    """So many fit by an estimate of its registers, which the compiler is then held to."""


def choose(gather: Gather, roles: Roles, tuning: Tuning) -> ThreadShape:
    columns = _columns(gather, roles, tuning)
    slide, taps = _slide(gather, roles.rows)
    vector_bytes = columns.run * columns.width * gather.input.size
    loaded = columns.depth // columns.run * ceil_div(vector_bytes, _WORD_BYTES)
    room, values = max(tuning.load_registers // loaded, 1), columns.group * columns.width
    lines = _lines(gather, roles, columns, slide, room, tuning)
    if roles.planes.resampling:
        planes = gather.window(roles.planes, lines)
        gathers = unroll = evenly(planes, min(room, tuning.max_unrolled_planes))
    else:
        # Single elements keep so few bytes in flight that another row is worth its registers.
        room = next_power_of_two(room) if vector_bytes == gather.input.size else room
        rows = min(room, tuning.max_unrolled_rows) // lines
        unroll = power_of_two(rows) if slide == "sums" else 1
        gathers = lines * unroll
    held = columns.depth * columns.group + (taps + 1) * lines * values
    registers = held * ceil_div(gather.value.size, _WORD_BYTES) + gathers * loaded
    registers = round_up(registers + tuning.spare_registers, _REGISTER_UNIT)
    blocks_per_sm = max(_REGISTERS_PER_SM // (registers * tuning.block_size), 1)
    return ThreadShape(columns, lines, slide, taps, unroll, blocks_per_sm)


def _lines(
    gather: Gather, roles: Roles, columns: Columns, slide: Slide, room: int, tuning: Tuning
) -> int:
    """The registers for loads have `room` for so many."""
    if (planes := roles.planes).resampling:
        if planes.ratio <= 1:
            return tuning.growing_planes
        shares_inputs = gather.window(planes) > planes.ratio + 1
        return tuning.shrinking_planes if shares_inputs else 1
    if slide == "sums":
        most = tuning.summing_lines if columns.sharers == 1 else 1
    else:
        stored_bytes = columns.group * columns.width * gather.output.size
        most = tuning.line_bytes * (2 if slide == "none" else 1) // stored_bytes
    return power_of_two(min(most, tuning.max_lines, room, roles.thread_axes[0].outputs))


def _slide(gather: Gather, rows: Axis) -> tuple[Slide, int]:
    """Either every row of a resize's matrix has only a few entries, or every column has."""
    if not (axis := rows.resampling):
        return "none", 1
    has_long_rows = axis.step > 1 and (axis.filter.antialias or axis.filter.mode == "area")
    scatters = has_long_rows != gather.problem.is_adjoint
    return "sums" if scatters else "inputs", axis.most_inputs(1, is_adjoint=has_long_rows)


def _columns(gather: Gather, roles: Roles, tuning: Tuning) -> Columns:
    row, inner = roles.row, gather.axes[-1]
    x_steps = [axis.x_stride for axis in gather.axes[:-1] if axis.inputs > 1]
    x = Operand(gather.input, gather.problem.x.misalignment)
    loads = x.widest_vector(inner.inputs, *x_steps) if inner.x_stride == 1 else 1
    stores = Operand(gather.output).widest_vector(inner.outputs)
    if inner.resampling:
        columns = _dense_columns(gather, row, loads, min(stores, tuning.growing_group), tuning)
    else:
        width = min(loads, stores, tuning.growing_width if row.ratio <= 1 else loads)
        columns = Columns(width=width, stored=width)
    window, run = gather.window(row, columns.group, columns.run), columns.run
    most = min(tuning.max_loads * run, tuning.max_weights // columns.group)
    sharers = 1
    if window > most:
        sharers = next_power_of_two(ceil_div(window, min(most, tuning.shared_depth)))
        sharers = min(sharers, WARP) if window <= WARP * most else sharers
    return columns._replace(depth=round_up(ceil_div(window, sharers), run), sharers=sharers)


def _dense_columns(gather: Gather, row: Axis, loads: int, stores: int, tuning: Tuning) -> Columns:
    """The row is the innermost axis, so vectors lie along it."""
    group, size = 1, gather.output.size
    if row.ratio <= 1:
        group = tuning.growing_group
    elif row.ratio < tuning.max_grouped_ratio:
        group = tuning.shrinking_group
    realigns = False
    if stores < group and stores * size < VECTOR_BYTES:
        is_long = row.outputs >= tuning.min_realigned_row
        realigns = is_long and group == _REALIGNED_GROUP and size in (2, _WORD_BYTES)
        group = group if realigns else stores

    def cost(run: int) -> float:
        """Each input of an aligned window is converted, and weighed for each output."""
        vectors = ceil_div(gather.window(row, group, run), run)
        return vectors * (run * (group + 1) + tuning.load_cost)

    reads_all = row.ratio >= tuning.min_vector_ratio and gather.window(row) >= row.ratio
    runs = [1 << bit for bit in range(loads.bit_length() if reads_all else 1)]
    return Columns(group, run=min(runs, key=cost), stored=min(group, stores), realigns=realigns)
