"""Every operation gives its oracle's values, on any strides, and never writes to its inputs."""

import inspect

import pytest
from tests.support.checks import check_call
from tests.support.host import Layout, rounded
from tests.support.operations import CASES, JAX_CASES, OPERATIONS, every_case, every_operation
from tests.support.oracle import widen
from tests.support.targets import FRAMEWORKS, on

import tessreduce

LAYOUTS = {
    "contiguous": lambda rank: Layout(),
    "transposed": lambda rank: Layout(order=tuple(reversed(range(rank)))),
    "sliced-backwards-and-misaligned": lambda rank: Layout(steps=(-2,) * rank, misalignment=1),
    "broadcast": lambda rank: Layout(steps=tuple(min(axis, 1) for axis in range(rank))),
}


@on(FRAMEWORKS)
@every_case
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_follow_the_oracle_and_inputs_are_unchanged(target, case, layout):
    inputs = [LAYOUTS[layout](a.ndim).store(a, target.negative_strides) for a in case.arrays()]
    expected = rounded(case.defined(*map(widen, inputs)), "float32")
    check_call(target, lambda *arrays: case.ours(*arrays[:-1]), inputs, None, expected)


class TestTheTable:
    def test_has_a_row_for_each_function_that_returns_an_array(self):
        public = {name for name, each in vars(tessreduce).items() if inspect.isfunction(each)}
        assert {each.name for each in OPERATIONS} == public - {"plan", "patch_torch"}

    @every_operation
    def test_a_row_has_cases_and_names_every_argument(self, operation):
        assert operation.cases and operation.jax_cases
        signature = inspect.signature(getattr(tessreduce, operation.name))
        assert set(operation.arguments) == set(signature.parameters)

    def test_no_case_hides_another_of_the_same_name(self):
        assert len(CASES) == sum(len(each.cases) + len(each.more_cases) for each in OPERATIONS)
        assert len(JAX_CASES) == sum(len(each.jax_cases) for each in OPERATIONS)
