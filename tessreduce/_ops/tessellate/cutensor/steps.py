"""Writes a reduction as the one or two einsums that suit cuTENSOR."""

from tessreduce._core.dtypes import DTYPES, DType
from tessreduce._core.layout import VECTOR_BYTES, Layout, reach
from tessreduce._core.program import Clear

from ..axes import Axes, big_size, most_terms, simplify, small_size, two_passes
from ..axis import Axis
from ..index_map import IndexMap
from ..problems import Reduce
from .reductions import DISTINCT, Mode, Pointer, Reduction

_WIDE_MODE = 1024
_LEAST_BYTES_FOR_TWO_PASSES = 8_000_000
_LEAST_SHRINK = 24
"""On smaller inputs, or after a first pass that shrinks them less, the second costs more than it
saves. It also keeps scratch under a twentieth of the input."""


def as_real(problem: Reduce) -> Reduce:
    """Complex numbers as pairs of reals. cuTENSOR scales a sum by 1+0j, which makes inf a NaN."""
    if problem.grad.dtype.kind != "complex":
        return problem

    def pairs(layout: Layout) -> Layout:
        strides = (*(2 * stride for stride in layout.strides), 1)
        dtype = DTYPES[f"float{4 * layout.dtype.size}"]
        return layout._replace(shape=(*layout.shape, 2), strides=strides, dtype=dtype)

    index_map = IndexMap.of_axes([*problem.index_map.axes(), Axis(2, 2, 0)])
    return problem._replace(index_map=index_map, grad=pairs(problem.grad), out=pairs(problem.out))


def plan_reduce(problem: Reduce) -> tuple[tuple[Clear | Reduction, ...], dict[str, int]]:
    """The steps for a real problem, and the scratch that they need."""
    axes, dtype = problem.axes(), problem.grad.dtype
    source = Pointer("grad", problem.grad.misalignment)
    out = Pointer("out", problem.out.misalignment)
    steps: list[Clear | Reduction] = []
    scratch = {}
    if problem.index_map.crops and not problem.accumulate:
        if reach(problem.out.shape, problem.out.strides)[1] < problem.out.size:
            steps.append(Clear("out", problem.out.nbytes))
        else:  # A memset would fill the gaps in `out` too, so one zero is copied to each element.
            scratch["zero"] = VECTOR_BYTES
            modes = tuple(Mode(axis.period, 0, axis.small_stride) for axis in axes)
            steps.append(Clear("zero", VECTOR_BYTES))
            steps += Reduction(dtype, Pointer("zero"), out, False, modes).runnable()
    if periods := _halfway_periods(axes, dtype):
        first, axes = map(simplify, two_passes(axes, periods))
        scratch["partials"] = small_size(first) * dtype.size
        steps += Reduction(dtype, source, Pointer("partials"), False).over(first)
        source = Pointer("partials")
    steps += Reduction(dtype, source, out, problem.accumulate).over(axes)
    reductions = [step for step in steps if isinstance(step, Reduction)]
    if sizes := [step.target_size for step in reductions if step.target.array == DISTINCT.array]:
        scratch[DISTINCT.array] = max(sizes) * dtype.size
    return (*steps,), scratch


def _halfway_periods(axes: Axes, dtype: DType) -> list[int] | None:
    """Where to stop a first einsum that keeps a wide contiguous mode, if two beat one.

    A short summed mode under a kept one costs a single einsum up to 4.5 times the floor, and
    keeping it for a second, far smaller einsum brings that to 1.15.
    """
    inner = axes[0]
    period_bytes = inner.period * dtype.size
    if big_size(axes) * dtype.size < _LEAST_BYTES_FOR_TWO_PASSES:
        return None
    if VECTOR_BYTES % period_bytes == 0 and inner.extent >= _WIDE_MODE:
        return None  # Long rows are fast already.
    periods = [axis.period for axis in axes]
    if len(axes) == 1 and inner.period < 16 and period_bytes % VECTOR_BYTES:
        periods[0] *= _WIDE_MODE
    for index, axis in enumerate(axes[:-1]):
        if big_size(axes[:index]) * axis.span >= _WIDE_MODE:
            break
        periods[index] = axis.extent
    first, second = two_passes(axes, periods)
    pays = most_terms(second) > 1 and small_size(first) * _LEAST_SHRINK <= big_size(axes)
    return periods if pays else None
