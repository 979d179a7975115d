"""The `array-api` backend for JAX arrays: XLA's own reshapes, slices and sums."""

import math
from typing import NamedTuple

from tessreduce._core.program import Gpu, Program, Runner, Summary
from tessreduce._core.symbols import has_symbols, unwrap

from ..problems import Expand, Reduce
from .stages import Stage, stages_of, tile_shape


class Sum(NamedTuple):
    stage: Stage
    bytes_moved: int

    def summary(self) -> Summary:
        return Summary("reduce", f"{self.stage.big} to {self.stage.small}", self.bytes_moved)


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    steps = []
    if isinstance(problem, Reduce) and not has_symbols(problem):
        read, written = problem.grad.dtype.size, problem.accumulator.size
        index_map = problem.index_map
        gathers = [] if index_map.is_regular else [Stage(tile_shape(index_map), index_map.periods)]
        for stage in *stages_of(index_map), *gathers:
            steps.append(Sum(stage, math.prod(stage.big) * read + math.prod(stage.small) * written))
            read = written
    return Program(problem, tuple(steps), {})


def load(program: Program, memory: object) -> Runner:
    from . import lowering

    return lowering.runner(unwrap(program.problem))
