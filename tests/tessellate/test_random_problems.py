"""Tens of thousands of random problems against the oracle.

Each recipe fixes a dtype and a set of options, so that its many shapes need few kernels.
"""

import random
from functools import partial

import pytest
from tests.support.caches import forget_calls
from tests.support.checks import check_backward, check_forward, check_layer
from tests.support.problems import LARGE, MODES, draw_problem
from tests.support.targets import CPU, CUTENSOR, GPU_ARRAY_API, KERNEL, on
from tests.support.thresholds import Number, set_to
from tests.support.variants import LEAST_SIZES_OF_BOXES

FOR_CUTENSOR_TOO = {
    "plain": (check_backward, {}),
    "offset": (check_backward, {"offset": True}),
    "strided": (check_backward, {"strided": True}),
    "accumulate": (check_backward, {"out": True, "accumulate": True, "strided": True}),
    "complex64": (check_backward, {"dtypes": ("complex64",)}),
}
RECIPES = FOR_CUTENSOR_TOO | {
    "bfloat16": (check_backward, {"dtypes": ("bfloat16",)}),
    "weight": (check_backward, {"weight": True}),
    "forward": (check_forward, {"offset": True, "strided": True}),
    "add": (partial(check_layer, "add"), {"dtypes": ("bfloat16",), "offset": True}),
    "multiply": (partial(check_layer, "multiply"), {"weight": True}),
    "backward-modes": (check_backward, {"modes": MODES}),
    "forward-modes": (check_forward, {"modes": MODES, "dtypes": ("bfloat16",)}),
}

PROBLEMS_IN_A_CHUNK = 250
CHUNKS = [
    # 24,000 problems on the kernel, and 5,000 on cuTENSOR
    *((target, recipe, i) for i in range(4) for target in KERNEL for recipe in RECIPES),
    *((target, recipe, i) for i in range(2) for target in CUTENSOR for recipe in FOR_CUTENSOR_TOO),
    *((target, recipe, 0) for target in CPU for recipe in RECIPES),
    *((GPU_ARRAY_API[1], recipe, 0) for recipe in FOR_CUTENSOR_TOO),
]


@pytest.mark.stress
@pytest.mark.parametrize(
    ("target", "recipe", "chunk"),
    [pytest.param(*each, id="-".join(map(str, each)), marks=each[0].marks) for each in CHUNKS],
)
def test_no_mismatch(target, recipe, chunk):
    check_many(target, *RECIPES[recipe], random.Random(f"{target}-{recipe}-{chunk}"))


@pytest.mark.stress
@on(KERNEL[:1])
@pytest.mark.parametrize("recipe", ["bfloat16", "weight", "forward", "multiply", "backward-modes"])
def test_no_mismatch_in_boxes(target, recipe):
    """The staged and transpose kernels would leave most problems of these sizes to the others."""
    check, options = RECIPES[recipe]
    least_sizes = [Number("tuning", name) for name in LEAST_SIZES_OF_BOXES]
    with set_to(dict.fromkeys(least_sizes, 0)):
        check_many(target, check, options | {"strided": True}, random.Random(recipe))
    forget_calls()


def check_many(target, check, options, rng):
    for index in range(PROBLEMS_IN_A_CHUNK):
        sizes = LARGE if index % 50 == 0 else (8, 100_000)
        problem = draw_problem(rng, sizes=sizes, ranks=(1, 3 + (index % 10 == 1)), **options)
        try:
            check(target, problem)
        except Exception as error:
            error.add_note(repr(problem))
            raise
