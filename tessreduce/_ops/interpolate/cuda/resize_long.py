"""Launches `resize_long.cu`, which takes any resize."""

import math

from tessreduce._core.dtypes import FLOAT64
from tessreduce._core.layout import ceil_div
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.launch import Launch
from tessreduce._runtime.cuda.params import Struct

from ..tuning import Tuning
from .gather import Gather, resampling_params


def launch(gather: Gather, gpu: Gpu, tuning: Tuning) -> Launch:
    axes = sorted(gather.axes, key=lambda axis: gather.window(axis) if axis.resampling else 0)
    resamplings = [resampling_params(axis.resampling) for axis in axes if axis.resampling]
    team = tuning.block_size if gather.window(axes[-1]) >= tuning.block_size else 1
    outputs = math.prod(axis.outputs for axis in axes)
    total = FLOAT64 if gather.value.kind == "float" else gather.value
    reach = max(outputs, sum(axis.inputs * abs(axis.x_stride) for axis in axes))
    params = Struct(
        axes=[Struct(axis._asdict()) for axis in axes],
        resamplings=resamplings,
        output_count=outputs,
    )
    constants = {"Total": total, "TEAM": team, "RESIZED": len(resamplings), "RANK": len(axes)}
    blocks = min(ceil_div(outputs * team, tuning.block_size), gpu.threads // tuning.block_size)
    return gather.launch(
        "resize_long",
        reach,
        tuning,
        constants,
        grid=(blocks, 1),
        threads=tuning.block_size,
        params=params,
    )
