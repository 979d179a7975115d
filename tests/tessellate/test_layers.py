"""Properties of `forward`, `add` and `multiply`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_forward, check_layer
from tests.support.host import HALVES, NUMBERS, Layout, assert_equal, normal, small_integers
from tests.support.problems import EACH_ACCESS_PATTERN, LARGE, Problem, for_problems
from tests.support.targets import ALL, FRAMEWORKS, KERNEL, NUMPY, TORCH_CPU, on

import tessreduce

OPERATIONS = pytest.mark.parametrize("operation", ["add", "multiply"])
CHECKS = pytest.mark.parametrize(
    "check",
    [check_forward, partial(check_layer, "add"), partial(check_layer, "multiply")],
    ids=["forward", "add", "multiply"],
)


def on_host(target, function, *arguments, **options):
    """Calls one of tessreduce's functions on the target, from and to NumPy arrays."""
    arguments = [target.put(each) if isinstance(each, np.ndarray) else each for each in arguments]
    return target.get(getattr(tessreduce, function)(*arguments, **options))


@on(FRAMEWORKS)
@CHECKS
class TestAgainstTheOracle:
    def test_any_shape(self, target, check):
        for_problems(target, check, ranks=(0, 4))

    def test_strides_and_offsets(self, target, check):
        for_problems(target, check, strided=True, offset=True, ranks=(1, 3))

    def test_large(self, target, check):
        for_problems(target, check, share=0.25, offset=True, sizes=LARGE, ranks=(1, 3))

    def test_empty(self, target, check):
        for_problems(target, check, share=0.5, empty=True, offset=True)

    def test_high_rank(self, target, check):
        for_problems(target, check, share=0.1, ranks=(5, 32), sizes=(10_000, 200_000))
        check(target, Problem((1,) * 29 + (5, 4, 3), (1,) * 29 + (2, 3, 2)))

    @pytest.mark.parametrize("dtype", ["bool", *NUMBERS])
    def test_every_dtype(self, target, check, dtype):
        for problem in EACH_ACCESS_PATTERN[1:]:
            check(target, replace(problem, dtype=dtype))

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_pointers_off_by_one_element(self, target, check, dtype):
        problem, odd = (
            replace(EACH_ACCESS_PATTERN[1], dtype=dtype, out=True),
            Layout(misalignment=1),
        )
        check(target, replace(problem, layout=odd))
        check(target, replace(problem, src_layout=odd))


class TestForward:
    @on(FRAMEWORKS)
    def test_out_of_any_layout(self, target):
        for_problems(target, check_forward, out=True, strided=True, offset=True, ranks=(0, 3))

    @on(FRAMEWORKS)
    def test_agrees_with_numpy_tile(self, target):
        src = normal((3, 5))
        for repeats, dims in (((4, 2), (12, 10)), ((2, 1, 8), (2, 3, 40))):
            assert_equal(on_host(target, "forward", src, dims), np.tile(src, repeats))

    @on([TORCH_CPU, KERNEL[1]])
    def test_agrees_with_torch_repeat(self, target):
        src = target.put(normal((2, 3, 1)))
        tiled = tessreduce.forward(src, (6, 9), batch_dims=1)
        assert_equal(target.get(tiled), target.get(src.repeat(1, 2, 9)))

    @on(FRAMEWORKS)
    @pytest.mark.parametrize("pad", [1, 4, 13])
    def test_agrees_with_circular_padding(self, target, pad):
        src = normal((2, 4, 5))
        padded = np.pad(src, ((0, 0), (pad, pad), (pad, pad)), mode="wrap")
        by_batch = on_host(target, "forward", src, padded.shape[1:], batch_dims=1, offset=-pad)
        assert_equal(by_batch, padded)
        assert_equal(on_host(target, "forward", src, padded.shape, offset=(-pad, -pad)), padded)

    @on(ALL)
    def test_backward_is_its_adjoint(self, target):
        def check(target, problem):
            src, grad = small_integers(problem.src_shape), small_integers(problem.shape, seed=1)
            tiled = on_host(target, "forward", src, problem.dims, **problem.tiling)
            folded = target.fold(grad, problem.src_dims, **problem.tiling)
            assert (tiled * grad).sum() == (src * folded).sum()

        most_axes = 1 if target.backend == "cutensor" else 3  # which keeps within its 8 boxes
        for_problems(target, check, offset=True, ranks=(1, most_axes))


@on(FRAMEWORKS)
@OPERATIONS
class TestAddAndMultiply:
    def test_x_broadcasts_against_src(self, target, operation):
        options = {"weight": True, "offset": True, "strided": True, "ranks": (1, 3)}
        for_problems(target, partial(check_layer, operation), share=0.5, **options)

    def test_weights_shared_over_a_batch_of_styles(self, target, operation):
        weights, styles = normal((6 * 16, 3, 3)), normal((4, 16, 1, 1), seed=1)
        expected = getattr(np, operation)(weights, np.tile(styles, (1, 6, 1, 1)))
        assert_equal(on_host(target, operation, weights, styles, tiled_axes=1), expected)

    @pytest.mark.parametrize("dtype", ["float32", *HALVES])
    def test_fused_has_the_bits_of_unfused(self, target, operation, dtype):
        for problem in EACH_ACCESS_PATTERN[1:]:
            x, src = (normal(shape).astype(dtype) for shape in (problem.shape, problem.src_shape))
            unfused = getattr(np, operation)(x, on_host(target, "forward", src, x.shape))
            tiled_axes = oracle.axes_to_tile(x.shape, src.shape)
            assert_equal(on_host(target, operation, x, src, tiled_axes=tiled_axes), unfused)

    @pytest.mark.parametrize(
        ("x_shape", "src_shape"),
        [
            ((), ()),
            ((), (5,)),
            ((5,), ()),
            ((4, 1), (1, 5)),
            ((5,), (3, 4, 5)),
            ((3, 1, 5), (4, 1)),
            ((1, 1), (7,)),
            ((0, 5), (5,)),
            ((3, 0), (1,)),
            ((1, 5), (0, 1)),
            ((2, 1), (0,)),
        ],
        ids=str,
    )
    def test_equals_plain_broadcasting(self, target, operation, x_shape, src_shape):
        x, src = normal(x_shape), normal(src_shape, seed=1)
        expected = np.asarray(getattr(np, operation)(x, src))
        assert_equal(on_host(target, operation, x, src), expected)

    @pytest.mark.parametrize(
        ("x_dtype", "src_dtype"),
        [
            ("float16", "float32"),
            ("float32", "bfloat16"),
            ("float16", "bfloat16"),
            ("float32", "float64"),
            ("float64", "complex64"),
            ("int64", "float32"),
            ("uint8", "int8"),
            ("bool", "float32"),
            ("int32", "bool"),
        ],
    )
    def test_dtypes_promote_as_in_the_framework(self, target, operation, x_dtype, src_dtype):
        problem = replace(EACH_ACCESS_PATTERN[1], dtype=x_dtype)
        check_layer(operation, target, problem, src_dtype, target.promote(x_dtype, src_dtype))

    @pytest.mark.parametrize(
        "layout",
        [
            Layout(order=(0, 1, 2, 3)),
            Layout(order=(0, 2, 3, 1)),
            Layout(order=(3, 2, 1, 0)),
            Layout(order=(0, 2, 3, 1), steps=(1, 2, 1, 1), padding=(0, 0, 0, 3)),
        ],
        ids=["c-order", "channels-last", "fortran", "sliced-channels-last"],
    )
    @pytest.mark.parametrize("src_dtype", ["float32", "float64"])
    def test_result_is_dense_in_the_memory_order_of_x(self, target, operation, layout, src_dtype):
        x, src = layout.store(small_integers((2, 8, 5, 6))), small_integers((4, 5, 6), src_dtype)
        result = on_host(target, operation, x, src, tiled_axes=1)
        assert result.transpose(layout.order).flags.c_contiguous
        assert_equal(result, oracle.layer(operation, x, src).astype(src_dtype))


@OPERATIONS
class TestScalars:
    @on([NUMPY])
    @pytest.mark.parametrize("scalar", [2, 2.5, 1j, True, np.float64(2.5)], ids=repr)
    @pytest.mark.parametrize("dtype", ["float32", "int8"])
    def test_promote_as_in_numpy(self, target, operation, scalar, dtype):
        x = small_integers((4, 6), dtype)
        for pair in ((x, scalar), (scalar, x)):
            assert_equal(on_host(target, operation, *pair), getattr(np, operation)(*pair))

    @on([TORCH_CPU, KERNEL[1]])
    def test_promote_as_in_torch(self, target, operation):
        x, scalar = target.put(small_integers((4, 6))), target.put(np.array(2.5))
        for pair in ((x, scalar), (scalar, x)):
            expected = target.get(getattr(target.xp, operation)(*pair))
            assert_equal(target.get(getattr(tessreduce, operation)(*pair)), expected)


def test_a_python_integer_past_64_bits_multiplies_as_in_numpy():
    assert tessreduce.multiply(np.ones(2), 2**70).tolist() == [2.0**70] * 2
