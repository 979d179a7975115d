"""The `kernel` backend: one launch of a gather, for either direction and any number of axes."""

from tessreduce._core.program import Gpu, Program
from tessreduce._runtime.cuda import load as load
from tessreduce._runtime.cuda import probe as probe

from .. import tuning
from ..problems import Resize
from . import resize_long, resize_maps, resize_rows
from .gather import Gather


def plan(problem: Resize, gpu: Gpu) -> Program:
    gather, limits = Gather.of(problem), tuning.TUNING
    launch = (
        resize_maps.launch(gather, gpu, limits)
        or resize_rows.launch(gather, gpu, limits)
        or resize_long.launch(gather, gpu, limits)
    )
    return Program(problem, (launch,), {})
