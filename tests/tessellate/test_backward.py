"""Properties of `backward` against the oracle, on every framework and backend."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_backward, check_values
from tests.support.host import NUMBERS, Layout, assert_equal, small_integers
from tests.support.problems import EACH_ACCESS_PATTERN, LARGE, Problem, for_problems
from tests.support.targets import ALL, ALL_BUT_CUTENSOR, FRAMEWORKS, on, on_each, summing

import tessreduce


def test_oracle_agrees_with_sums_done_by_hand():
    grad = np.arange(10).reshape(2, 5)
    assert oracle.backward(grad, (2,)).tolist() == [27, 18]
    assert oracle.backward(grad, (2,), batch_dims=1, offset=1).tolist() == [[4, 6], [14, 21]]
    assert oracle.backward(grad, (3, 1), offset=(-1, 0)).tolist() == [[35], [0], [10]]
    assert oracle.forward(np.arange(3), (2, 4), offset=-1).tolist() == [[2, 0, 1, 2]] * 2


class TestShapes:
    @on(ALL)
    def test_any_mix_of_axes(self, target):
        for_problems(target, check_backward, share=2)

    @on(ALL)
    @pytest.mark.parametrize("kind", ["kept", "summed", "tiled", "ragged", "cropped"])
    def test_axes_all_of_one_kind(self, target, kind):
        for_problems(target, check_backward, share=0.25, kinds=(kind,), ranks=(1, 3))

    @on(ALL)
    def test_large(self, target):
        for_problems(target, check_backward, sizes=LARGE, ranks=(1, 3))

    @on(ALL)
    def test_tiny(self, target):
        for_problems(target, check_backward, sizes=(1, 32), ranks=(0, 4))

    @on(ALL)
    def test_empty(self, target):
        for_problems(target, check_backward, share=0.5, empty=True, offset=True, out=True)

    @on(ALL)
    def test_high_rank(self, target):
        for_problems(target, check_backward, share=0.25, ranks=(5, 32), sizes=(10_000, 200_000))

    @on(ALL)
    @pytest.mark.parametrize(
        ("shape", "src_dims"),
        [
            ((), ()),
            ((7, 5), ()),
            ((1,) * 32, (1,) * 32),
            ((2, 1, 1, 3) * 4 + (1,) * 16, (1, 1, 1, 3) * 4 + (1,) * 16),
            ((3,) * 8, (2,) * 8),
        ],
        ids=["rank-0", "to-rank-0", "rank-32-of-ones", "rank-32", "all-8-ragged"],
    )
    def test_extreme_ranks(self, target, shape, src_dims):
        check_backward(target, Problem(shape, src_dims))

    @on(ALL)
    def test_offsets(self, target):
        for_problems(target, check_backward, offset=True, ranks=(1, 3))

    @on(ALL)
    def test_large_with_offsets(self, target):
        for_problems(target, check_backward, share=0.3, offset=True, sizes=LARGE, ranks=(1, 2))


class TestStrides:
    @on(ALL)
    def test_any_layout(self, target):
        for_problems(target, check_backward, share=1.5, strided=True)

    @on(ALL)
    def test_large(self, target):
        for_problems(target, check_backward, share=0.4, strided=True, sizes=LARGE, ranks=(1, 3))

    @on_each("dtype", ["float32", "bfloat16", "complex64", "int8"], summing)
    def test_pointers_off_by_one_element(self, target, dtype):
        odd = Layout(misalignment=1)
        for problem in EACH_ACCESS_PATTERN:
            check_backward(
                target, replace(problem, dtype=dtype, layout=odd, src_layout=odd, out=True)
            )

    @on_each("dtype", ["bfloat16", "float32", "float64"], summing)
    def test_rows_that_start_and_end_anywhere_in_a_vector(self, target, dtype):
        for length, misalignment in product([*range(57, 67), 197, 1031], (0, 3)):
            layout = Layout(misalignment=misalignment)
            problem = Problem((2, 9, length), (1, 9, 1), dtype=dtype, layout=layout)
            check_backward(target, problem)
            if target.backend != "cutensor":
                weighted = replace(problem, weight_shape=problem.shape, weight_layout=layout)
                check_backward(target, weighted)

    @on(ALL)
    def test_overlapping_windows(self, target):
        signal = small_integers(1000)
        windows = np.ndarray((100, 64), signal.dtype, signal, strides=(12, 4))
        check_values(target, windows, (7, 16))

    @on(ALL)
    def test_one_shape_in_several_layouts_and_offsets_gets_no_stale_plan(self, target):
        layouts = [Layout(), Layout(misalignment=1), Layout(order=(1, 0)), Layout(steps=(2, 1))]
        problem = Problem((64, 256), (2, 16))
        for layout in layouts:
            check_backward(target, replace(problem, layout=layout))
            check_backward(target, replace(problem, src_layout=layout, out=True))
        for offset in (1, (1,), (1, 0)):
            check_backward(target, replace(problem, offset=offset))


class TestDtypes:
    @on_each("dtype", NUMBERS, summing)
    def test_every_dtype(self, target, dtype):
        for problem in EACH_ACCESS_PATTERN:
            check_backward(target, replace(problem, dtype=dtype))

    @on_each("dtype", ["bfloat16", "float64", "complex64"], summing)
    def test_other_element_sizes_at_any_shape(self, target, dtype):
        for_problems(target, check_backward, share=0.4, dtypes=(dtype,), sizes=(1000, 1_000_000))

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize("out", [False, True], ids=["by-dtype", "by-out"])
    @pytest.mark.parametrize(
        ("dtype", "result_dtype"),
        [
            ("bfloat16", "float32"),
            ("float16", "bfloat16"),
            ("float16", "float64"),
            ("float32", "float16"),
            ("float32", "float64"),
            ("float64", "float32"),
            ("complex64", "complex128"),
            ("complex128", "complex64"),
            ("int8", "int8"),
            ("uint8", "int16"),
            ("int64", "uint8"),
        ],
    )
    def test_result_of_another_dtype(self, target, dtype, result_dtype, out):
        problem = Problem((4104, 6), (6,), dtype=dtype, result_dtype=result_dtype, out=out)
        check_backward(target, problem)

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(
        ("dtype", "value"),
        [("int8", -128), ("uint8", 255), ("int32", 2**31 - 1), ("int64", 2**53 + 1)],
    )
    def test_integers_neither_wrap_early_nor_pass_through_floats(self, target, dtype, value):
        assert target.fold(np.full((515, 72), value, dtype), (72,)).tolist() == [515 * value] * 72


class TestWeight:
    @on(ALL_BUT_CUTENSOR)
    def test_any_shape(self, target):
        for_problems(target, check_backward, weight=True)

    @on(ALL_BUT_CUTENSOR)
    def test_large(self, target):
        for_problems(target, check_backward, share=0.4, weight=True, sizes=LARGE, ranks=(1, 3))

    @on(ALL_BUT_CUTENSOR)
    def test_with_every_other_option(self, target):
        options = {"strided": True, "offset": True, "out": True, "accumulate": True}
        for_problems(target, check_backward, share=0.5, weight=True, **options)

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(
        ("dtype", "weight_dtype"),
        [
            ("bfloat16", "bfloat16"),
            ("float16", "float32"),
            ("float32", "bfloat16"),
            ("complex64", "complex64"),
            ("int16", "int16"),
        ],
    )
    def test_dtypes(self, target, dtype, weight_dtype):
        for problem in EACH_ACCESS_PATTERN:
            weighted = replace(problem, weight_shape=problem.shape, weight_dtype=weight_dtype)
            check_backward(target, replace(weighted, dtype=dtype))

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(
        ("dtype", "value", "result_dtype"),
        [
            ("float16", 301, "float32"),
            ("bfloat16", 129, "float32"),
            ("float32", 4097, "float64"),
            ("int8", 127, "int64"),
        ],
    )
    def test_products_are_formed_in_the_accumulator_type(self, target, dtype, value, result_dtype):
        grad = target.put(np.full((3, 8), value, dtype))
        result = target.backward(grad, (8,), weight=grad, dtype=result_dtype)
        assert target.get(result).tolist() == [3 * value**2] * 8


class TestOut:
    @on(ALL)
    @pytest.mark.parametrize("accumulate", [False, True], ids=["overwrite", "accumulate"])
    def test_any_layout(self, target, accumulate):
        options = {"strided": True, "offset": True, "ranks": (0, 3)}
        for_problems(target, check_backward, out=True, accumulate=accumulate, **options)

    @on(ALL)
    def test_large_sums_accumulate_once(self, target):
        options = {"out": True, "accumulate": True, "sizes": LARGE, "ranks": (1, 3)}
        for_problems(target, check_backward, share=0.4, **options)

    @on(ALL)
    def test_accumulating_nothing_changes_nothing(self, target):
        check_backward(target, Problem((0, 3), (4, 3), accumulate=True))
        check_backward(target, Problem((2, 3), (4, 5), accumulate=True))

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(("dtype", "spacing_is_2"), [("float16", 2048), ("bfloat16", 256)])
    def test_accumulating_rounds_once(self, target, dtype, spacing_is_2):
        """Rounded on its own, the sum would lose its last 1, and then `out`'s 1 would be lost."""
        grad = target.put(np.ones((spacing_is_2 + 1, 8), dtype))
        out = target.put(np.ones(8, dtype))
        target.backward(grad, (8,), out=out, accumulate=True)
        assert_equal(target.get(out), np.full(8, spacing_is_2 + 2, dtype))

    @on(ALL)
    def test_out_may_lie_next_to_grad_in_one_allocation(self, target):
        values = small_integers((9, 8))
        both = target.put(values)
        target.backward(both[:8], (8,), out=both[8])
        assert_equal(target.get(both), np.vstack([values[:8], values[:8].sum(0)]))


@on(ALL)
def test_linearity(target):
    def check(target, problem):
        def fold(values):
            return target.fold(values, problem.src_dims, **problem.tiling)

        a, b = (small_integers(problem.shape, seed=seed) for seed in (0, 1))
        assert_equal(fold(2 * a - 3 * b), np.asarray(2 * fold(a) - 3 * fold(b)))

    for_problems(target, check, share=0.5, ranks=(1, 3))


@on(FRAMEWORKS)
def test_default_backend(target):
    def check(target, problem):
        values = small_integers(problem.shape)
        grad = target.put(values)
        chosen = tessreduce.plan(grad, problem.src_dims, **problem.tiling).backend
        assert chosen in (("cutensor", "kernel") if target.on_gpu else ("array-api",))
        result = tessreduce.backward(grad, problem.src_dims, **problem.tiling)
        expected = oracle.backward(values, problem.src_dims, **problem.tiling)
        assert_equal(target.get(result), expected.astype("float32"))

    for_problems(target, check, share=0.5, sizes=LARGE, ranks=(1, 3))
