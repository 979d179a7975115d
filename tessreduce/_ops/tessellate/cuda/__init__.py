"""The `kernel` backend: our own CUDA kernels, compiled by NVRTC and launched by the driver."""

from tessreduce._core.program import Gpu, Program
from tessreduce._runtime.cuda import load as load
from tessreduce._runtime.cuda import probe as probe
from tessreduce._runtime.cuda.launch import Launch

from ..problems import Expand, Reduce
from . import gradients, irregular
from .kernels import expand
from .kernels.sum_problem import KernelProblem


def plan(problem: Reduce | Expand, gpu: Gpu) -> Program:
    if problem.out.size == 0:
        return Program(problem, (), {})
    if isinstance(problem, Expand):
        return Program(problem, (expand.launch(problem, gpu),), {})
    if swapped := gradients.swapped(problem):
        _, steps, scratch = plan(swapped, gpu)
        return Program(problem, tuple(step.renamed(gradients.SWAPPED) for step in steps), scratch)
    room = problem.grad.nbytes // 8 + 2_000_000
    if problem.grad_x:
        stages, scratch = gradients.stages(problem, gpu, room)
    else:
        stages, scratch = [KernelProblem.of(problem)], {}
    # What the stages' own scratch leaves, and for several stages 1 MB more of the promised 4.
    share = (room - sum(scratch.values()) + 1_000_000 * (len(stages) > 1)) // len(stages)
    launches: list[Launch] = []
    for each in stages:
        launches += (
            [each] if isinstance(each, Launch) else irregular.launches(each, gpu, share, scratch)
        )
    return Program(problem, (*launches,), scratch)
