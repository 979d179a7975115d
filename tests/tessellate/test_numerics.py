"""Range, precision and special values."""

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_values
from tests.support.host import HALVES, WIDE_FLOATS, assert_equal, normal, rounded, small_integers
from tests.support.problems import EACH_ACCESS_PATTERN, Problem
from tests.support.targets import (
    ALL,
    ALL_BUT_CUTENSOR,
    FRAMEWORKS,
    NATIVE,
    NUMPY,
    on,
    on_each,
    summing,
)

import tessreduce

LONG_SUMS = {
    "row": Problem((2, 2**20), (2, 1)),
    "narrow-columns": Problem((2**20, 3), (3,)),
    "wide-columns": Problem((2**13, 260), (260,)),
    "around-a-kept-axis": Problem((2**16, 4, 9), (4, 1)),
    "ragged": Problem((2050, 1025), (1, 2)),
}
EACH_LONG_SUM = pytest.mark.parametrize("problem", LONG_SUMS.values(), ids=LONG_SUMS)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class TestLongFloat32Sums:
    @on(ALL)
    @pytest.mark.parametrize(
        ("shape", "src_dims"),
        [((2**25,), (1,)), ((2**25, 2), (2,)), ((2, 2**25), (2, 1)), ((2**12, 2, 2**13), (2, 1))],
        ids=str,
    )
    def test_ones_sum_exactly(self, target, shape, src_dims):
        grad = target.repeating(np.ones(2**16, "float32"), shape)
        result = target.get(target.backward(grad, src_dims))
        assert_equal(result, np.full(src_dims, 2**25, "float32"))

    @on(ALL)
    def test_broadcast_ones_sum_exactly(self, target):
        grad = np.broadcast_to(np.ones(2, "float32"), (2**25, 2))
        assert target.fold(grad, (2,)).tolist() == [2**25] * 2

    @on(ALL)
    @EACH_LONG_SUM
    def test_uniform_data(self, target, problem):
        grad = np.random.default_rng(0).random(problem.shape, np.float32)
        expected = oracle.backward(grad, problem.src_dims)
        assert relative_error(target.fold(grad, problem.src_dims), expected) < 1e-6

    @on(ALL)
    @pytest.mark.stress
    @pytest.mark.parametrize(
        ("shape", "src_dims"),
        [((2**27,), (1,)), ((2**25, 3), (3,)), ((2**16, 4096), (4096,)), ((512, 2**19), (512, 1))],
        ids=str,
    )
    def test_uniform_data_at_length(self, target, shape, src_dims):
        """The first rows recur all along the gradient, so the host need sum only those."""
        rows = 2**23 // int(np.prod(shape[1:]))
        pattern = np.random.default_rng(0).random((rows, *shape[1:]), np.float32)
        copies = shape[0] // rows
        if src_dims[0] == shape[0] and len(src_dims) == len(shape):
            expected = np.tile(oracle.backward(pattern, (rows, 1)), (copies, 1))
        else:
            expected = copies * oracle.backward(pattern, src_dims)
        result = target.backward(target.repeating(pattern.ravel(), shape), src_dims)
        assert relative_error(target.get(result), expected) < 1e-6

    @on(ALL_BUT_CUTENSOR)
    @EACH_LONG_SUM
    def test_uniform_data_with_a_weight(self, target, problem):
        grad, weight = np.random.default_rng(0).random((2, *problem.shape), np.float32)
        result = target.fold(grad, problem.src_dims, weight=target.put(weight))
        assert relative_error(result, oracle.backward(grad, problem.src_dims, weight=weight)) < 1e-6


class TestAccumulatorType:
    @on(ALL_BUT_CUTENSOR)
    @EACH_LONG_SUM
    @pytest.mark.parametrize("dtype", HALVES)
    def test_half_sums_that_cancel_neither_overflow_nor_round(self, target, dtype, problem):
        """The first half's partial sums are past float16's range and either half's precision."""
        axis = int(problem.src_dims == (2, 1))
        shape = [extent // 2 if i == axis else extent for i, extent in enumerate(problem.shape)]
        half = 512 * (small_integers(shape) + 3)
        grad = np.concatenate([half, -np.roll(half, 12345, axis)], axis).astype(dtype)
        assert not check_values(target, grad, problem.src_dims).any()

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(
        ("dtype", "result_dtype"),
        [("float32", "float64"), ("float64", "float32"), ("bfloat16", "float64")],
    )
    def test_float64_on_either_side_is_used_throughout(self, target, dtype, result_dtype):
        grad = np.ones((4104, 6), dtype)
        grad[0], grad[-1] = 2.0**40, -(2.0**40)
        assert target.fold(grad, (6,), dtype=result_dtype).tolist() == [4102] * 6

    @on(ALL_BUT_CUTENSOR)
    @pytest.mark.parametrize(("dtype", "digits"), [("float16", 11), ("bfloat16", 8)])
    def test_a_float64_sum_is_rounded_to_half_once(self, target, dtype, digits):
        """The sum is just above a tie. By way of float32 it would be one, and round down."""
        grad = np.array([1, 2.0**-digits, 2.0**-40])
        assert float(target.fold(grad, (), dtype=dtype)) == 1 + 2.0 ** (1 - digits)

    @on_each("dtype", WIDE_FLOATS, summing)
    def test_every_bit_of_the_input_counts(self, target, dtype):
        """Tensor cores, for one, would drop the last bits."""
        for problem in EACH_ACCESS_PATTERN:
            grad = np.zeros(problem.shape, dtype)
            grad.ravel()[-1] = 1 + np.finfo(dtype).eps
            assert check_values(target, grad, problem.src_dims).sum() == grad.ravel()[-1]


def keeping_special_values(dtype):
    """The array-api backend inherits its library's behaviour, and only NumPy keeps them all."""
    return [target for target in summing(dtype) if target in (NUMPY, *NATIVE)]


def subnormals(shape, dtype, seed=0):
    least = {"float16": 2.0**-24, "bfloat16": 2.0**-133}.get(dtype)
    least = least or float(np.finfo(dtype).smallest_subnormal)
    return (oracle.widen(small_integers(shape, dtype, seed)) * least).astype(dtype)


@pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered:RuntimeWarning")
class TestSpecialValues:
    PROBLEMS = (*EACH_ACCESS_PATTERN, Problem((2**15, 8, 9), (8, 1)), Problem((8, 8), (8, 8)))

    @on_each("dtype", HALVES + WIDE_FLOATS, keeping_special_values)
    def test_inf_and_nan_reach_their_own_output_and_no_other(self, target, dtype):
        for problem in self.PROBLEMS:
            grad = small_integers(problem.shape, dtype)
            index = oracle.source_index(problem.shape, problem.src_dims)
            specials = [(np.inf, np.inf), (-np.inf, 1), (1, np.nan), (np.inf, -np.inf)]
            for output, ends in enumerate(specials):
                grad.ravel()[np.flatnonzero(index == output)[[0, -1]]] = ends
            check_values(target, grad, problem.src_dims)

    @on_each("dtype", HALVES + WIDE_FLOATS, keeping_special_values)
    def test_subnormals_are_summed(self, target, dtype):
        for problem in self.PROBLEMS:
            assert check_values(target, subnormals(problem.shape, dtype), problem.src_dims).any()

    @on_each("dtype", ["float16", "float32"], keeping_special_values)
    def test_overflow_gives_inf(self, target, dtype):
        grad = np.full((515, 72), np.finfo(dtype).max, dtype)
        assert np.isposinf(target.fold(grad, (72,))).all()

    @on_each("dtype", ["float32"], keeping_special_values)
    def test_accumulating_keeps_what_out_held(self, target, dtype):
        held = subnormals(72, dtype, seed=1)
        held[:3] = np.inf, -np.inf, np.nan
        grad = subnormals((515, 72), dtype)
        result = target.fold(grad, (72,), out=target.put(held), accumulate=True)
        assert_equal(result, rounded(held + oracle.backward(grad, (72,)), dtype))

    @on(FRAMEWORKS)
    @pytest.mark.parametrize("dtype", ["float32", *HALVES])
    def test_forward_copies_every_bit_pattern(self, target, dtype):
        src = np.random.default_rng(0).integers(0, 256, 2**14, np.uint8).view(dtype)
        src[0] = -0.0
        result = target.get(tessreduce.forward(target.put(src), (3, src.size)))
        assert result.tobytes() == src.tobytes() * 3

    @on(FRAMEWORKS)
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    def test_products_and_sums_of_two_are_ieee(self, target, dtype):
        tiny = np.finfo(dtype).smallest_subnormal
        src = np.array([0, 1, -2, tiny, -3 * tiny, np.inf, -np.inf, np.nan], dtype)
        x = np.repeat(src, 8).reshape(8, 8)
        arrays = target.put(x), target.put(src)
        assert_equal(target.get(tessreduce.add(*arrays)), x + src)
        assert_equal(target.get(tessreduce.multiply(*arrays)), x * src)
        weighted = tessreduce.backward(arrays[0], (8, 8), weight=arrays[1])
        assert_equal(target.get(weighted), x * src)


@on(ALL_BUT_CUTENSOR)
@pytest.mark.parametrize("dtype", HALVES)
def test_half_results_are_the_float32_result_rounded(target, dtype):
    """Multiples of 1/64 sum exactly in float32, and to far more digits than a half type has."""
    for problem in EACH_ACCESS_PATTERN:
        check_values(
            target, (np.round(64 * normal(problem.shape)) / 64).astype(dtype), problem.src_dims
        )
