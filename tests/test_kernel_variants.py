"""Every way in which our kernels can run, against the oracle. `tests/sanitize.py` runs it too."""

import importlib

import numpy as np
import pytest
from support import oracle
from support.host import assert_equal, rounded
from support.targets import KERNEL
from support.variants import ROLES, SIZES, SPREADS, host_array, kind_of, specimens

import tessreduce
from bench.random_cases import random_cases

CUPY = KERNEL[0]


@pytest.fixture
def exact_allocations():
    """With no pool, an allocation ends where its array does, and a sanitizer sees any overrun."""
    with CUPY.xp.cuda.using_allocator(None):
        yield


def run(specimen, *arrays, echo=(0, 0)):
    backend = importlib.import_module("tessreduce._backends.kernel")
    framework = importlib.import_module("tessreduce._frameworks.cupy").CUPY
    backend.prepare(specimen.problem.out, specimen.launches, framework)(*arrays, echo)


def check_fold(specimen, rng):
    problem, offset = specimen.problem, specimen.problem.tiling.shifts
    grad, out = host_array(problem.grad, rng), host_array(problem.out, rng)
    weight = host_array(problem.weight, rng) if problem.weight else None
    on_device = [None if each is None else CUPY.put(each) for each in (out, grad, weight)]
    if problem.echo:
        factor, echo = (host_array(layout, rng) for layout in problem.echo)
        device_factor, device_echo = CUPY.put(factor), CUPY.put(echo)
        run(specimen, *on_device, echo=(device_factor.data.ptr, device_echo.data.ptr))
        expected = oracle.layer("multiply", grad, oracle.widen(factor).conj(), offset=offset)
        assert_equal(CUPY.get(device_echo), rounded(expected, echo.dtype.name))
        weight = oracle.widen(weight).conj()
    else:
        run(specimen, *on_device)
    expected = oracle.backward(grad, out.shape, offset=offset, weight=weight)
    expected += oracle.widen(out) * problem.accumulate
    assert_equal(CUPY.get(on_device[0]), rounded(expected, out.dtype.name))


def check_spread(specimen, rng):
    problem = specimen.problem
    src, out = host_array(problem.src, rng), CUPY.put(host_array(problem.out, rng))
    x = host_array(problem.x, rng) if problem.x else None
    run(specimen, out, CUPY.put(src), None if x is None else CUPY.put(x))
    expected = oracle.widen(oracle.forward(src, out.shape, offset=problem.tiling.shifts))
    expected *= 1 if x is None else oracle.widen(x)
    assert_equal(CUPY.get(out), rounded(expected, src.dtype.name))


@pytest.mark.gpu
@pytest.mark.usefixtures("exact_allocations")
@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("role", ROLES)
def test_every_kind_of_launch(role, dtype):
    check = check_spread if role in SPREADS else check_fold
    assert specimens(role, dtype)
    for specimen in specimens(role, dtype).values():
        check(specimen, np.random.default_rng(0))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_specimens_cover_what_the_planner_picks_for_large_problems(dtype):
    picked = set()
    for case, _ in random_cases(500, 0, [dtype]):
        grad = tessreduce.ArraySpec(case.grad, dtype, element_strides=case.element_strides)
        picked.add(kind_of(tessreduce.plan(grad, case.src, backend="kernel")._steps[0]))
    assert picked <= specimens("plain", dtype).keys()
