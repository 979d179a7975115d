"""What cuTENSOR declines, and the order in which backends are tried."""

import random

import numpy as np
import pytest
from tests.support.checks import check_backward, cutensor_or_kernel, stored
from tests.support.host import HALVES, INTEGERS, WIDE_FLOATS, Layout
from tests.support.problems import Problem, draw_problem
from tests.support.targets import CUTENSOR, on

import tessreduce
from tessreduce import ArraySpec
from tessreduce._core import layout, op
from tessreduce._core.dtypes import FLOAT32
from tessreduce._ops.tessellate.functions import copy_problem
from tessreduce._ops.tessellate.index_map import IndexMap
from tessreduce._runtime.backends import choose

DECLINED = {
    "negative-stride": Problem((64, 48), (48,), layout=Layout(steps=(-1, 1))),
    "negative-stride-in-out": Problem((64, 48), (48,), src_layout=Layout(steps=(-1,)), out=True),
    "empty-grad": Problem((0, 48), (1, 48)),
    "empty-result": Problem((0, 48), (0, 1)),
    "mixed-dtypes": Problem((64, 48), (48,), result_dtype="float64"),
    "weight": Problem((64, 48), (48,), weight_shape=(64, 48)),
    "16-boxes": Problem((7, 7, 7, 7), (3, 3, 3, 3)),
    **{dtype: Problem((64, 48), (48,), dtype=dtype) for dtype in HALVES + INTEGERS},
}
ACCEPTED = {
    "zero-stride": Problem((64, 48), (48,), layout=Layout(steps=(0, 1))),
    "all-strides-zero": Problem((64, 48), (48,), layout=Layout(steps=(0, 0))),
    "transposed-and-sliced": Problem((64, 48), (48,), layout=Layout((1, 0), (2, 3))),
    "8-boxes": Problem((7, 7, 7), (3, 3, 3)),
    "crop": Problem((64, 48), (100, 4)),
    "offset": Problem((64, 48), (48,), offset=5),
    "accumulate": Problem((64, 48), (48,), out=True, accumulate=True),
    **{dtype: Problem((64, 48), (48,), dtype=dtype) for dtype in WIDE_FLOATS},
}


def host_arrays(problem):
    dtype = problem.result_dtype or problem.dtype
    arrays = {"grad": stored(CUTENSOR[0], problem.shape, problem.dtype, problem.layout)}
    if problem.out:
        arrays["out"] = stored(CUTENSOR[0], problem.src_shape, dtype, problem.src_layout)
    if problem.weight_shape is not None:
        arrays["weight"] = np.ones(problem.weight_shape, problem.dtype)
    return arrays


def plan_from_specs(problem, backend):
    specs = {
        name: ArraySpec(a.shape, a.dtype, element_strides=[s // a.itemsize for s in a.strides])
        for name, a in host_arrays(problem).items()
    }
    options = {"dtype": problem.result_dtype, "accumulate": problem.accumulate, **problem.tiling}
    return tessreduce.plan(src_dims=problem.src_dims, backend=backend, **specs, **options)


@pytest.mark.parametrize("problem", DECLINED.values(), ids=DECLINED)
def test_cutensor_declines_even_when_named(problem):
    for backend in ("auto", ("cutensor", "kernel")):
        plan = plan_from_specs(problem, backend)
        assert (plan.backend, list(plan.reasons)) == ("kernel", ["cutensor"])
    assert plan_from_specs(problem, ("cutensor", "array-api", "kernel")).backend == "array-api"
    with pytest.raises(tessreduce.BackendError) as caught:
        plan_from_specs(problem, "cutensor")
    assert plan.reasons["cutensor"] in str(caught.value)


@pytest.mark.parametrize("problem", ACCEPTED.values(), ids=ACCEPTED)
def test_the_first_backend_named_takes_the_rest(problem):
    for backends in (("cutensor", "kernel"), ("kernel", "cutensor"), ("array-api", "kernel")):
        plan = plan_from_specs(problem, backends)
        assert (plan.backend, list(plan.reasons)) == (backends[0], [])


@on(CUTENSOR)
@pytest.mark.parametrize("problem", (DECLINED | ACCEPTED).values(), ids=DECLINED | ACCEPTED)
def test_real_arrays_run_where_the_rule_says(target, problem):
    check_backward(target, problem)


@pytest.mark.parametrize("option", ["strided", "offset", "out"])
def test_cutensor_declines_nothing_else(option):
    rng = random.Random(option)
    for _ in range(200):
        problem = draw_problem(rng, ranks=(0, 6), dtypes=WIDE_FLOATS, **{option: True})
        arrays = host_arrays(problem)
        allowed = cutensor_or_kernel(problem, arrays["grad"], arrays.get("out"))
        assert plan_from_specs(problem, ("cutensor", "kernel")).backend in allowed, problem


def test_a_cpu_array_passes_over_both_cuda_backends():
    plan = tessreduce.plan(np.ones((4, 6)), 6)
    assert (plan.backend, set(plan.reasons)) == ("array-api", {"cutensor", "kernel"})


@pytest.mark.parametrize("device", ["cpu", "cuda:0", "xla"])
def test_a_problem_with_no_entry_in_the_table_is_declined_with_a_reason(device):
    class Unknown(op.Problem):
        x = out = layout.Layout.dense((4,), FLOAT32, device)

    with pytest.raises(tessreduce.BackendError, match=r"no program for a .* pass another kind"):
        choose(Unknown())


def test_a_backend_that_the_table_leaves_out_gives_way_to_the_next():
    src = layout.Layout.dense((4,), FLOAT32, "cuda:0")
    choice = choose(copy_problem(IndexMap.of((8,), (4,), ()), src))
    assert choice.name == "kernel"
    assert "no program for a problem of type Expand" in str(choice.reasons["cutensor"])
