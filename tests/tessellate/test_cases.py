"""Problems on which implementations of this gradient are known to go wrong.

As in LBANN, the first axis is always the mini-batch. The wider class of each case is tested with
its hazard: in test_numerics.py, test_limits.py, test_backward.py and contracts/test_determinism.py.
"""

import math
import statistics
import time

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_values
from tests.support.host import HALVES, Layout, assert_equal, normal, poison
from tests.support.targets import ALL, ALL_BUT_CUTENSOR, CPU, GPU, KERNEL, NATIVE, NUMPY, on

import tessreduce


def counting(shape, modulus, start=0):
    return (np.arange(math.prod(shape)) % modulus + start).astype("float32").reshape(shape)


@on(CPU + NATIVE)
def test_a_hundred_calls_give_the_same_bits(target):
    values = normal((1, 1024, 50))
    grad = target.put(values)
    results = [target.backward(grad, (1, 50), batch_dims=1) for _ in range(100)]
    assert len({target.get(result).tobytes() for result in results}) == 1
    expected = oracle.backward(values, (1, 50), batch_dims=1)
    np.testing.assert_allclose(target.get(results[0]), expected, rtol=0, atol=1e-4)


@on(ALL_BUT_CUTENSOR)
class TestHalfAccumulation:
    @pytest.mark.parametrize("dtype", HALVES)
    @pytest.mark.parametrize(("count", "value"), [(8, 32000), (2**20, 1)])
    def test_halves_that_cancel(self, target, dtype, count, value):
        grad = np.repeat([[value, -value]], count // 2, axis=1).astype(dtype)
        assert_equal(target.fold(grad, (1,), batch_dims=1), np.zeros((1, 1), dtype))

    @pytest.mark.parametrize(("dtype", "total"), [("bfloat16", 4992), ("float32", 5000)])
    def test_bfloat16_ones_do_not_stick_at_256(self, target, dtype, total):
        result = target.fold(np.ones((2, 5000, 8), "bfloat16"), (1, 8), batch_dims=1, dtype=dtype)
        assert_equal(result, np.full((2, 1, 8), total, dtype))


class TestEmptyInput:
    @on(ALL_BUT_CUTENSOR)
    def test_sums_to_zeros_in_dirty_memory(self, target):
        grad, out = target.put(np.empty((1, 0), "float32")), target.put(poison((1, 10), "float32"))
        for given in (None, out):
            target.poison_free_memory(40)
            result = target.backward(grad, (10,), batch_dims=1, out=given)
            assert_equal(target.get(result), np.zeros((1, 10), "float32"))

    @on(ALL_BUT_CUTENSOR)
    def test_empty_batch(self, target):
        result = target.fold(np.empty((0, 16, 8, 8), "float32"), (16, 1, 1), batch_dims=1)
        assert result.shape == (0, 16, 1, 1)

    @on(ALL_BUT_CUTENSOR)
    def test_empty_batch_that_is_summed(self, target):
        result = target.fold(np.empty((0, 16, 8, 8), "float32"), (16, 1, 1))
        assert_equal(result, np.zeros((16, 1, 1), "float32"))

    @on(KERNEL[:1])
    def test_empty_batch_launches_nothing(self, target):
        def launches(batch):
            grad = target.put(np.ones((batch, 16, 8, 8), "float32"))
            tessreduce.backward(grad, (16, 1, 1), batch_dims=1)
            with target.new_stream() as stream:
                stream.begin_capture()
                try:
                    tessreduce.backward(grad, (16, 1, 1), batch_dims=1)
                finally:
                    graph = stream.end_capture()
            return "_node_" in graph.debug_dot_str()

        assert launches(batch=1)
        assert not launches(batch=0)


@on(ALL)
def test_nothing_to_reduce_still_copies(target):
    values = np.arange(8.0).reshape(1, 8)
    grad = target.put(values)
    result = target.backward(grad, (8,), batch_dims=1)
    target.copy(grad, target.put(np.zeros((1, 8))))
    assert_equal(target.get(result), values)


@on(GPU)
@pytest.mark.big
def test_flat_index_past_2_to_the_31(target):
    grad = target.repeating(np.zeros(2**20, "float32"), (40000, 400, 200))
    target.copy(grad[-1], target.put(np.ones((400, 200), "float32")))
    expected = np.zeros((40000, 400, 1), "float32")
    expected[-1] = 200
    assert_equal(target.get(target.backward(grad, (400, 1), batch_dims=1)), expected)


@on([target for target in ALL_BUT_CUTENSOR if target.negative_strides])
@pytest.mark.parametrize("shape", [(2, 1024, 16), (2, 512, 64)], ids=str)
def test_reversed_batch_axis(target, shape):
    check_values(target, counting(shape, 251)[::-1], (1, shape[2]), batch_dims=1)


@on(ALL)
def test_broadcast_view_of_three_values(target):
    values = np.broadcast_to(np.float32([[1], [2], [3]]), (1, 7, 5, 3, 2))
    grad = Layout(steps=(0, 0, 0, 1, 0)).store(values)
    assert grad.strides == (0, 0, 0, 4, 0)
    result = target.fold(grad, (1, 5, 3, 1), batch_dims=1)
    assert result.tolist() == [[[[[14], [28], [42]]] * 5]]


@on(ALL)
def test_more_modes_than_axes(target):
    shape, src_dims = (1, 100, 6, 28, 28), (1, 6, 14, 14)
    result = target.fold(np.ones(shape, "float32"), src_dims, batch_dims=1)
    assert_equal(result, np.full((1, *src_dims), 400, "float32"))
    check_values(target, counting(shape, 7, start=-3), src_dims, batch_dims=1)


@on(ALL)
def test_tiles_are_not_groups_of_neighbours(target):
    heads = np.repeat(np.arange(8, dtype="float32"), 4).reshape(1, 8, 4)
    assert target.fold(heads, (2, 4), batch_dims=1).tolist() == [[[12] * 4, [16] * 4]]
    grouped = target.fold(heads.reshape(1, 2, 4, 4), (2, 1, 4), batch_dims=1)
    assert grouped.tolist() == [[[[6] * 4], [[22] * 4]]]


class TestRaggedFold:
    @staticmethod
    def fold_of(target, side):
        grad = target.put(np.full((1, side, side), 1 + 2j, "complex64"))
        return lambda: tessreduce.backward(grad, (96, 96), batch_dims=1, backend=target.backend)

    @on(ALL)
    def test_values(self, target):
        copies = np.where(np.arange(96) < 65, 11, 10)
        expected = (1 + 2j) * np.outer(copies, copies)[None]
        assert_equal(target.get(self.fold_of(target, 1025)()), expected.astype("complex64"))

    @on(CPU + NATIVE)
    def test_makes_no_padded_copy(self, target):
        assert target.memory_taken_by(self.fold_of(target, 1025)) < 1025**2 * 8

    @on([NUMPY])
    def test_takes_about_as_long_as_the_even_fold(self, target):
        """Tests share their GPU, so times there are left to the benchmark."""

        def seconds(fold):
            start = time.thread_time()
            fold()
            return time.thread_time() - start

        ragged, even = self.fold_of(target, 1025), self.fold_of(target, 1056)
        assert statistics.median(seconds(ragged) / seconds(even) for _ in range(15)) < 3


@on(ALL)
@pytest.mark.parametrize(
    ("shape", "src_dims"),
    [
        ((11, 7, 4, 3), (3, 1, 4)),
        ((11, 2, 1, 9), (3, 1, 4)),
        ((16, 48, 3, 3), (3, 1, 1)),
        ((37, 5, 6, 7), (1, 1, 1)),
    ],
    ids=str,
)
def test_lbann_layers(target, shape, src_dims):
    check_values(target, counting(shape, 7, start=-3), src_dims, batch_dims=1)
