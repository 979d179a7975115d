"""Loads a resize for JAX arrays. JAX is imported only once there are any."""

from tessreduce._core.program import Program, Runner
from tessreduce._core.symbols import unwrap

from .eager import plan as plan


def load(program: Program, memory: object) -> Runner:
    from .primitive import runner

    return runner(unwrap(program.problem))
