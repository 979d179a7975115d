"""Values and gradients on both sides of every size threshold that picks a code path.

`support/thresholds.py` lists the thresholds, and `find_seeds.py` finds cases near each one.
"""

from unittest.mock import patch

import numpy as np
import pytest
from tests.support.checks import check_backward
from tests.support.host import Layout, assert_equal
from tests.support.problems import Problem
from tests.support.routes import FACTORS, ROUTES
from tests.support.targets import KERNEL, NUMPY, TORCH_CPU, on
from tests.support.thresholds import THRESHOLDS, not_thresholds, numbers_in_package, thresholds

import tessreduce

PARTS = 8
"""Each route's cases are divided among so many tests, which can run side by side."""


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("route", [pytest.param(r, id=r.name, marks=r.marks) for r in ROUTES])
def test_values_and_gradients_are_exact(route, part):
    assert route.seeds[part::PARTS]
    for seed in route.seeds[part::PARTS]:
        route.check(seed)


@pytest.mark.parametrize(
    ("route", "threshold"),
    [
        pytest.param(route, threshold, id=f"{route}-{threshold}", marks=route.dry_marks)
        for route in ROUTES
        for threshold in thresholds(*route.groups)
    ],
)
def test_those_cases_fall_on_both_sides(route, threshold):
    remedy = f"run `python -m tests.find_seeds {route}`"
    for factor, seed in zip(FACTORS, route.seeds_near.get(str(threshold), [None, None])):
        assert seed in route.seeds, f"no case is known for {factor} times the threshold; {remedy}"
        path = route.path(seed)
        unmoved, moved = (route.path(seed, [(threshold, each)]) for each in (1, factor))
        assert unmoved == path, "the path varies from run to run, so a change in it proves nothing"
        assert moved != path, f"seed {seed} is not near the threshold; {remedy}"


def test_every_number_is_a_threshold_of_some_route_or_declared_to_be_none():
    assert {group for route in ROUTES for group in route.groups} == set(THRESHOLDS)
    assert not not_thresholds() & set(thresholds(*THRESHOLDS))
    assert numbers_in_package() == not_thresholds() | set(thresholds(*THRESHOLDS))


@pytest.mark.parametrize(("length", "uses_blas"), [(1023, False), (1024, True)])
def test_numpy_sums_rows_with_gaps_on_both_sides_of_wide_run(length, uses_blas):
    """Here the threshold is read as the program runs, where no dry run sees it."""
    problem = Problem((40, 3, length), (3, length), layout=Layout(padding=(0, 0, 8)))
    with patch.object(np, "moveaxis", wraps=np.moveaxis) as arranging_for_blas:
        check_backward(NUMPY, problem)
    assert arranging_for_blas.called == uses_blas


@on([TORCH_CPU, KERNEL[1]])
class TestAStretchedAxisWithinOneBlock:
    """It copies one element of the source, even where a short source is tiled to longer rows."""

    ROWS = np.tile(np.float32([[1], [10]]), (2, 1, 64))

    @pytest.mark.parametrize(("offset", "expected"), [(0, 2), (128, 20), (-256, 2)])
    def test_gives_a_broadcast_x_its_gradient(self, target, offset, expected):
        x = target.put(np.ones((128, 64), "float32")).requires_grad_()
        formula = {"offset": (offset, 0), "stretch": (128, 1)}
        tessreduce.multiply(x, target.put(self.ROWS), tiled_axes=1, **formula).sum().backward()
        assert_equal(target.get(x.grad), np.full((128, 64), expected, "float32"))

    @pytest.mark.parametrize(
        ("mode", "offset", "expected"),
        [("wrap", 0, 2), ("symmetric", 256, 20), ("edge", -128, 2), ("constant", 128, 20)],
    )
    def test_gives_a_broadcast_weight_its_gradient(self, target, mode, offset, expected):
        grad = target.put(np.ones((2, 128, 64), "float32"))
        weight = target.put(np.ones((128, 64), "float32")).requires_grad_()
        formula = {"offset": (offset, 0), "mode": (mode, "wrap"), "stretch": (128, 1)}
        sums = tessreduce.backward(grad, self.ROWS.shape, weight=weight, **formula)
        sums.backward(target.put(self.ROWS))
        assert_equal(target.get(weight.grad), np.full((128, 64), expected, "float32"))
