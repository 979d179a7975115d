"""Long axes, long sums, large results, and the memory that a call takes."""

import numpy as np
import pytest
from tests.support import resizing
from tests.support.host import HALVES, assert_equal, normal
from tests.support.resize_cases import Resize, every_filter
from tests.support.targets import FRAMEWORKS, KERNEL, NUMPY, on

from tessreduce import interpolate, interpolate_backward


@on(FRAMEWORKS)
@every_filter
@pytest.mark.parametrize("dtype", HALVES)
def test_a_half_gradient_of_ones_down_to_one_pixel_is_exact(target, filter, dtype):
    grad = target.put(np.ones((2, 3, 128, 128), dtype))
    assert_equal(
        target.get(interpolate_backward(grad, 1, **filter)), np.full((2, 3, 1, 1), 16384, dtype)
    )


@on(FRAMEWORKS)
@pytest.mark.parametrize("dtype", HALVES)
def test_half_types_are_rounded_once(target, dtype):
    """Each output has 4,096 terms, which a half type would stop adding long before."""
    grad = target.put(np.ones((1, 2, 128, 128), dtype))
    result = interpolate_backward(grad, 2, mode="linear")
    assert_equal(target.get(result), np.full((1, 2, 2, 2), 4096, dtype))


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("shape", [(1, 2, 700, 900), (1, 1, 4000), (1, 1, 300, 2, 200)], ids=str)
def test_shrinking_by_100_with_antialias(target, mode, shape):
    axes, size = tuple(range(2, len(shape))), tuple(max(n // 100, 2) for n in shape[2:])
    Resize(shape, axes, size, {"mode": mode, "antialias": True}).check(target)


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "cubic", "area"])
def test_an_axis_of_millions_keeps_its_positions(target, mode):
    n, m = 3_000_017, 4_100_003
    x, grad = normal((1, 1, n)), np.zeros((1, 1, m), "float32")
    chosen = [0, 1, m // 2 + 1, m - 1000, m - 1]
    grad[..., chosen] = 1
    forward = target.get(interpolate(target.put(x), m, mode=mode))[0, 0]
    adjoint = target.get(interpolate_backward(target.put(grad), n, mode=mode))[0, 0]
    expected = np.zeros(n)
    for o in chosen:
        taps = resizing.row(o, n, m, mode)
        assert forward[o] == pytest.approx(sum(x[0, 0, i] * w for i, w in taps), abs=2e-6)
        np.add.at(expected, *map(list, zip(*taps)))
    np.testing.assert_allclose(adjoint, expected, atol=1e-6)


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("shape", [(2**21 + 1,), (251, 251), (131, 131, 131)], ids=str)
def test_long_float32_sums_stay_accurate(target, mode, shape):
    values = np.random.default_rng(0).random((1, 1, *shape), np.float32)
    result = target.get(interpolate_backward(target.put(values), 2, mode=mode))
    expected = interpolate_backward(values.astype("float64"), 2, mode=mode)
    assert expected.sum() == pytest.approx(values.sum(dtype="float64"), rel=1e-12)
    assert np.linalg.norm(result - expected) < 1e-6 * np.linalg.norm(expected)


@on(KERNEL)
def test_odd_rows_so_long_that_threads_share_a_nearest_window(target):
    n, m = 5_000_000, 6_666_667
    x = np.arange(2 * n, dtype="float32").reshape(1, 2, n)
    taps = (np.arange(m, dtype="float32") * (np.float32(n) / np.float32(m))).astype(int)
    target.poison_free_memory(8 * m)
    assert_equal(
        target.get(interpolate(target.put(x), m, mode="nearest")), x[..., taps.clip(max=n - 1)]
    )


@on(KERNEL)
def test_2_to_the_25_ones_sum_exactly(target):
    grad = target.repeating(np.ones(1, "float32"), (1, 1, 2**25))
    assert target.get(interpolate_backward(grad, 2, mode="linear")).tolist() == [[[2**24] * 2]]


@on(KERNEL)
@pytest.mark.big
@pytest.mark.parametrize("shape", [(2100, 1, 256, 256), (1, 1, 12_000, 12_000)], ids=str)
def test_results_past_2_to_the_31_elements(target, shape):
    """Every row is alike, so every row of a result is the resize of that row."""
    row, size = normal((1, 1, shape[-1])).astype("float16"), (4 * shape[2], 4 * shape[3])
    x = target.repeating(row.ravel(), shape)
    result = interpolate(x, size, mode="linear")
    expected = interpolate(row.astype("float64"), size[1], mode="linear")
    for index in (0, 0, 0), (-1, 0, -1), (shape[0] // 2, 0, size[0] // 2):
        np.testing.assert_allclose(target.to_host(result[index]), expected[0, 0], 2**-10, 1e-5)
    adjoint = interpolate_backward(result, shape[2:], mode="linear")
    last = target.to_host(result[-1, 0, -1]).astype("float64")[None, None]
    expected = 4 * interpolate_backward(last, shape[3], mode="linear")
    np.testing.assert_allclose(target.to_host(adjoint[-1, 0, -1]), expected[0, 0], 2**-10, 2**-8)


@on(KERNEL)
@pytest.mark.big
def test_an_axis_past_2_to_the_31_elements(target):
    x, size = normal((1, 1, 1000)).astype("float16"), 2**31 + 11
    result = interpolate(target.put(x), size, mode="linear")
    for o in 0, 2**30 + 3, 2**31 - 2**22, size - 1:
        expected = sum(float(x[0, 0, i]) * w for i, w in resizing.row(o, 1000, size, "linear"))
        assert float(result[0, 0, o]) == pytest.approx(expected, abs=2**-9)


@on(KERNEL)
@pytest.mark.parametrize("size", [(80, 96, 70), (9, 7, 5), (1, 3, 2000)], ids=str)
def test_kernels_take_no_scratch(target, size):
    x = target.put(normal((2, 4, 40, 48, 36)))
    for function in interpolate, interpolate_backward:
        taken = target.memory_taken_by(lambda f=function: f(x, size, mode="cubic"))
        assert taken <= 8 * 4 * np.prod(size) + 2**20  # PyTorch may hand out a larger block.


@pytest.mark.parametrize("size", [(3, 4000), (4000, 3)], ids=str)
def test_axes_that_shrink_go_before_those_that_grow(size):
    x = normal((1, 1, *size[::-1]))
    for function in interpolate, interpolate_backward:
        assert NUMPY.memory_taken_by(lambda f=function: f(x, size, mode="linear")) < 2_000_000


def test_a_long_axiss_tables_are_made_a_slab_at_a_time():
    x = normal((1, 1, 3_000_000))
    assert NUMPY.memory_taken_by(lambda: interpolate(x, 3_300_000, mode="cubic")) < 6 * x.nbytes
