"""Launches `resize_rows.cu`, which takes up to three axes whose windows are not very long."""

from tessreduce._core.layout import VECTOR_BYTES, ceil_div, round_up
from tessreduce._core.program import Gpu
from tessreduce._core.variables import greatest, least
from tessreduce._runtime.cuda.hardware import CACHE_LINE_BYTES, SHARED_BYTES, WARP
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from ..tuning import Tuning
from . import schedule, thread_shape
from .gather import Axis, Gather, resampling_params
from .thread_shape import Roles, ThreadShape

_MOST_AXES = 3
_RANGE_BYTES = 16
"""A `Step` of `segment.cuh` holds a range of no more than this, and then its weights."""


def launch(gather: Gather, gpu: Gpu, tuning: Tuning) -> Launch | None:
    if len(gather.problem.resamplings) > _MOST_AXES or gather.longest_window > tuning.max_taps:
        return None
    roles = Roles.of(gather.axes)
    shape = thread_shape.choose(gather, roles, tuning)
    plan = schedule.choose(gather, roles, shape, gpu, tuning)
    step_bytes, plane_bytes = _table_bytes(gather, roles, shape, plan.segment)
    if shape.columns.sharers > WARP or step_bytes + plane_bytes > SHARED_BYTES:
        return None

    def strides(axis: Axis) -> Struct:
        return Struct(x=axis.x_stride * gather.input.size, out=axis.out_stride * gather.output.size)

    def block_axis(axis: Axis, per_block: int) -> Struct:
        return Struct(
            resampling=resampling_params(axis.resampling),
            blocks=ceil_div(axis.outputs, per_block),
            outputs=axis.outputs,
            per_block=per_block,
            strides=strides(axis),
        )

    prefetched = least(gather.problem.x.nbytes, tuning.prefetch_bytes) if gather.is_dense else 0
    thread_axes = zip(plan.threads, roles.thread_axes)
    params = Struct(
        axes=[Struct(threads=count, strides=strides(axis)) for count, axis in thread_axes],
        row=resampling_params(roles.row.resampling),
        columns=roles.row.outputs,
        batch=gather.axes[0].outputs,
        blocks=plan.blocks,
        rows=block_axis(roles.rows, plan.segment),
        planes=block_axis(roles.planes, shape.lines),
        plane_table=step_bytes,
        prefetched=prefetched // CACHE_LINE_BYTES,
    )
    steps = [abs(each) for axis in gather.axes for each in strides(axis).values()]
    return gather.launch(
        "resize_rows",
        greatest(plan.blocks * plan.block_size, plan.grid, *steps),
        tuning,
        _constants(gather, roles, shape, tuning),
        grid=(plan.grid, 1),
        threads=plan.block_size,
        params=params,
        shared_bytes=step_bytes + plane_bytes,
    )


def _table_bytes(gather: Gather, roles: Roles, shape: ThreadShape, segment: int) -> tuple[int, int]:
    """Return the shared memory for a segment's steps, and for the weights of its planes."""
    size = gather.problem.weight.size
    steps = gather.window(roles.rows, segment) if shape.slide == "sums" else segment
    planes = gather.window(roles.planes, shape.lines) + shape.unroll
    step_bytes = round_up(_RANGE_BYTES + shape.taps * size, VECTOR_BYTES)
    return steps * step_bytes, planes * shape.lines * size


def _constants(
    gather: Gather, roles: Roles, shape: ThreadShape, tuning: Tuning
) -> dict[str, object]:
    inner = gather.axes[-1]
    skips_rows = shape.slide == "none" or (
        shape.slide == "inputs" and roles.rows.ratio > shape.taps
    )
    return {
        "RANK": len(roles.thread_axes),
        "ROW": roles.row_index,
        "RESIZES_ROWS": bool(roles.row.resampling),
        "HAS_DENSE_ROWS": bool(inner.resampling) and inner.x_stride == 1,
        "HAS_PLANES": bool(roles.planes.resampling),
        **{name.upper(): value for name, value in shape.columns._asdict().items()},
        "LINES": shape.lines,
        "SLIDE": f"Slide::{shape.slide}",
        "TAPS": shape.taps,
        "UNROLL": shape.unroll,
        "PREFETCH": 0 if skips_rows else tuning.prefetched_rows,
        "BLOCKS_PER_SM": shape.blocks_per_sm,
    }
