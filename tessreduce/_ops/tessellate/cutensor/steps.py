"""Writes a reduction as the one or two einsums that suit cuTENSOR."""

from tessreduce._core.dtypes import DTYPES, DType
from tessreduce._core.layout import VECTOR_BYTES, Layout, reach
from tessreduce._core.program import Clear

from ..axes import Axes, big_size, most_terms, simplify, small_size, two_passes
from ..axis import Axis
from ..index_map import IndexMap
from ..problems import Reduce
from ..tuning import Tuning
from .reductions import DISTINCT, Mode, Pointer, Reduction

Step = Clear | Reduction


def as_real(problem: Reduce) -> Reduce:
    """View complex numbers as pairs of reals. cuTENSOR scales by 1+0j, which turns inf to NaN."""
    if problem.grad.dtype.kind != "complex":
        return problem

    def pairs(layout: Layout) -> Layout:
        strides = (*(2 * stride for stride in layout.strides), 1)
        dtype = DTYPES[f"float{4 * layout.dtype.size}"]
        return layout._replace(shape=(*layout.shape, 2), strides=strides, dtype=dtype)

    index_map = IndexMap.of_axes([*problem.index_map.axes(), Axis(2, 2, 0)])
    return problem._replace(index_map=index_map, grad=pairs(problem.grad), out=pairs(problem.out))


def plan_reduce(problem: Reduce, tuning: Tuning) -> tuple[tuple[Step, ...], dict[str, int]]:
    """Return the steps and the scratch for a problem of real numbers."""
    axes, dtype = problem.axes(), problem.grad.dtype
    source = Pointer("grad", problem.grad.misalignment)
    out = Pointer("out", problem.out.misalignment)
    steps: list[Step] = []
    scratch = {}
    if problem.index_map.crops and not problem.accumulate:
        if reach(problem.out.shape, problem.out.strides)[1] < problem.out.size:
            steps.append(Clear("out", problem.out.nbytes))
        else:  # A memset would fill the gaps in `out` too, so one zero is copied to each element.
            scratch["zero"] = VECTOR_BYTES
            modes = tuple(Mode(axis.period, 0, axis.small_stride) for axis in axes)
            steps.append(Clear("zero", VECTOR_BYTES))
            steps += Reduction(dtype, Pointer("zero"), out, False, modes).runnable()
    if periods := _first_pass_periods(axes, dtype, tuning):
        first, axes = map(simplify, two_passes(axes, periods))
        scratch["partials"] = small_size(first) * dtype.size
        steps += Reduction(dtype, source, Pointer("partials"), False).over(first)
        source = Pointer("partials")
    steps += Reduction(dtype, source, out, problem.accumulate).over(axes)
    reductions = [step for step in steps if isinstance(step, Reduction)]
    if sizes := [step.target_size for step in reductions if step.target.array == DISTINCT.array]:
        scratch[DISTINCT.array] = max(sizes) * dtype.size
    return (*steps,), scratch


def _first_pass_periods(axes: Axes, dtype: DType, tuning: Tuning) -> list[int] | None:
    """Return the periods that a first einsum should sum to, or None if one einsum is faster.

    With a short summed mode under a kept one, one einsum takes up to 4.5 times as long as reading
    the input. Leaving that mode to a second, far smaller einsum brings the factor to 1.15.
    """
    inner, wide = axes[0], tuning.cutensor_wide_mode
    period_bytes = inner.period * dtype.size
    if big_size(axes) * dtype.size < tuning.cutensor_two_pass_min_bytes:
        return None
    if VECTOR_BYTES % period_bytes == 0 and inner.extent >= wide:
        return None  # Long rows are fast already.
    periods = [axis.period for axis in axes]
    if (
        len(axes) == 1
        and inner.period < tuning.cutensor_short_period
        and period_bytes % VECTOR_BYTES
    ):
        periods[0] *= wide
    for index, axis in enumerate(axes[:-1]):
        if big_size(axes[:index]) * axis.span >= wide:
            break
        periods[index] = axis.extent
    first, second = two_passes(axes, periods)
    shrinks_enough = small_size(first) * tuning.cutensor_two_pass_min_shrink <= big_size(axes)
    return periods if shrinks_enough and most_terms(second) > 1 else None
