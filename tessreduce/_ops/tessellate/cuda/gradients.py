"""Plans all the gradients of `x * src + bias` together, to read `grad` and `x` once.

Any reduction kernel writes `grad_x` beside its sum, and can sum `grad` alone as well, for a bias
that lines up like `src`. Sums along different axes need the cross kernel.
"""

import math

from tessreduce._core.errors import Declined
from tessreduce._core.program import Gpu
from tessreduce._runtime.cuda.vectors import Operand

from ..index_map import IndexMap
from ..problems import Reduce, Source
from . import crossing
from .kernels.sum_problem import KernelProblem, Stages

LEAST_SHRINK = 32
"""Of paired sums that other launches must finish. It keeps their scratch to an eighth."""

_MOST_PAIRED_BYTES = 8
"""Of each sum. Wider pairs would not fit the direct kernel's shared memory."""

SWAPPED = {"weight": "src", "src": "weight", "out": "grad_x", "grad_x": "out"}
"""The arrays' names in `swapped`."""


def stages(problem: Reduce, gpu: Gpu, room: int) -> Stages:
    """Declines a broadcast `x` that no kernel sums in one pass."""
    assert problem.grad_x
    grad, grad_x, bias = problem.grad, problem.grad_x, problem.grad_bias
    if grad_x.size < grad.size:
        for_x = Source(IndexMap.of(grad.shape, grad_x.shape, ()), grad_x)
        if not (found := crossing.stages(problem, for_x, "grad_x", gpu, room)):
            raise Declined("no kernel sums both gradients of this broadcast x in one pass")
    else:
        problem = problem._replace(grad_x=grad_x.broadcast_to(grad.shape))
        if bias and (found := _paired(problem, bias)):
            return found
        if bias and (found := crossing.stages(problem, bias, "grad_bias", gpu, room)):
            return found
        found = Stages([KernelProblem.of(problem)], {})
    if bias:
        alone = KernelProblem.of(Reduce(bias.index_map, grad, None, bias.layout))
        found.steps.append(alone._replace(target="grad_bias"))
    return found


def swapped(problem: Reduce) -> Reduce | None:
    """The same with `x` as the source, if it broadcasts and `src` has the big shape."""
    weight, src, grad_x, shape = problem.weight, problem.src, problem.grad_x, problem.grad.shape
    if not (weight and src and grad_x and grad_x.size < src.size == problem.grad.size):
        return None
    if not problem.index_map.only_broadcasts:
        return None
    index_map = IndexMap.of(shape, grad_x.shape, ())
    x = weight._replace(shape=index_map.periods)
    return problem._replace(
        index_map=index_map, weight=src.broadcast_to(shape), out=grad_x, src=x, grad_x=problem.out
    )


def _paired(problem: Reduce, bias: Source) -> Stages | None:
    """Both sums as far as the periods that they share, and from there each on its own."""
    grad, wide = problem.grad, problem.accumulator
    results = {"out": Source(problem.index_map, problem.out), "grad_bias": bias}
    axes = zip(grad.shape, problem.index_map.periods, bias.index_map.periods)
    periods = tuple([a if a == b else min(math.lcm(a, b), extent) for extent, a, b in axes])
    fitting = {
        name: layout.broadcast_to(periods)
        for name, (index_map, layout) in results.items()
        if index_map.periods == periods
    }
    halfway = next(iter(fitting.values()), grad.dense_like(wide, periods))._replace(dtype=wide)
    finished = [name for name, layout in fitting.items() if layout.strides == halfway.strides]
    unfinished = {name: f"partials_{name}" for name in results if name not in finished}
    if wide.size > _MOST_PAIRED_BYTES or (unfinished and halfway.size * LEAST_SHRINK > grad.size):
        return None
    target, unweighted_target = (unfinished.get(name, name) for name in results)
    first = KernelProblem.of(problem, result=Source(IndexMap.of(grad.shape, periods, ()), halfway))
    dtypes = (wide if name in unfinished else results[name].layout.dtype for name in results)
    out, unweighted_sum = (Operand(dtype, start=first.out.start) for dtype in dtypes)
    first = first._replace(
        out=out, target=target, unweighted_sum=unweighted_sum, unweighted_target=unweighted_target
    )
    rest = [KernelProblem.finishing(halfway, own, results[n], n) for n, own in unfinished.items()]
    return Stages([first, *rest], dict.fromkeys(unfinished.values(), halfway.nbytes))
