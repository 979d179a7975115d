"""Sizes past what 32-bit indices and a grid's axes can count, and the highest rank.

The big arrays repeat a random pattern of prime length, so an index that wraps reads another
value, and any element is known without reading it. Results are checked in samples.
"""

import math
import time

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import check_backward, check_forward
from tests.support.host import POISON, assert_equal, small_integers
from tests.support.problems import MODES, Problem
from tests.support.targets import CPU, FRAMEWORKS, GPU, KERNEL, NATIVE, on

import tessreduce
from tessreduce import ArraySpec

PATTERN = small_integers(1_000_003)

PAST_2_31_BYTES = (24_001, 24_007)
PAST_2_32 = (65_537, 65_539)
JUST_UNDER_2_31 = (46_337, 46_339)
"""As far as offsets of 32 bits go."""


def element(index, shape):
    """Of an array that repeats `PATTERN`."""
    return PATTERN[np.ravel_multi_index(index, shape) % PATTERN.size]


def assert_samples(target, result, expected_at, width=1024):
    """Compares runs at both ends, across each power of two that overflows, and at random."""
    flat = result.reshape(-1)
    size = flat.shape[0]
    middles = [0, size, *(2**power for power in range(29, 33))]
    middles += np.random.default_rng(0).integers(size, size=10).tolist()
    for middle in middles:
        start = max(min(middle - width // 2, size - width), 0)
        stop = min(start + width, size)
        expected = expected_at(np.unravel_index(np.arange(start, stop), tuple(result.shape)))
        assert_equal(target.to_host(flat[start:stop]), np.asarray(expected, "float32"))


def check_fold(target, shape, src_dims, offset=0, weighted=False):
    def sum_at(*index):
        copies = [np.arange((i - offset) % p, n, p) for i, n, p in zip(index, shape, src_dims)]
        terms = element(np.ix_(*copies), shape).astype("float64")
        return (terms * terms if weighted else terms).sum()

    grad = target.repeating(PATTERN, shape)
    out = target.repeating(np.full(2**20, POISON, np.uint8).view("float32"), src_dims)
    offsets = (offset,) * len(src_dims)
    target.backward(grad, src_dims, offset=offsets, weight=grad if weighted else None, out=out)
    assert_samples(target, out, lambda index: list(map(sum_at, *index)), width=4)


def stress(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.stress)


@pytest.mark.big
class TestBackward:
    @on(GPU)
    @pytest.mark.parametrize(
        ("shape", "src_dims"),
        [
            stress(PAST_2_31_BYTES, (1, 24_007), id="past-2^31-bytes"),
            pytest.param(PAST_2_32, (1000, 999), id="ragged"),
            stress(JUST_UNDER_2_31, (1000, 999), id="just-under-2^31"),
            stress((1_048_583, 4100), (1_048_583, 1), id="a-million-rows"),
            stress((17, 2**28 + 4), (1, 2**28 + 4), id="very-wide-columns"),
            stress((70_001, 61, 1009), (70_001, 1, 1009), id="70001-samples-of-columns"),
            stress((2**32 + 5,), (100_003,), id="one-axis"),
        ],
    )
    def test_huge_input(self, target, shape, src_dims):
        check_fold(target, shape, src_dims)

    @on(GPU)
    @pytest.mark.stress
    def test_huge_output(self, target):
        """The offset sends the gradient to the last rows and the first. Zeros fill the rest."""
        check_fold(target, (4, PAST_2_32[1]), PAST_2_32, offset=-2)

    @on(NATIVE)
    @pytest.mark.stress
    def test_huge_input_and_output(self, target):
        check_fold(target, (65_540, 65_539), PAST_2_32)

    @on(KERNEL)
    @pytest.mark.stress
    def test_huge_weight(self, target):
        check_fold(target, PAST_2_32, (PAST_2_32[0], 1), weighted=True)

    @on(KERNEL)
    @pytest.mark.stress
    @pytest.mark.parametrize("src_dims", [(JUST_UNDER_2_31[0], 1), (23_169, 46_338)], ids=str)
    def test_the_largest_offsets_that_32_bits_serve(self, target, src_dims):
        grad = ArraySpec(JUST_UNDER_2_31)
        assert tessreduce.plan(grad, src_dims, weight=grad)._steps[0].variant.index_bits == 32
        check_fold(target, JUST_UNDER_2_31, src_dims, weighted=True)

    @on(GPU)
    @pytest.mark.stress
    def test_one_sum_of_more_than_2_to_the_32_terms(self, target):
        repeats, rest = divmod(math.prod(PAST_2_32), 2 * PATTERN.size)
        cancelling = np.concatenate([PATTERN, -PATTERN])
        result = target.backward(target.repeating(cancelling, PAST_2_32), ())
        assert target.get(result) == repeats * cancelling.sum() + cancelling[:rest].sum() != 0

    @on(NATIVE)
    @pytest.mark.stress
    def test_few_elements_far_apart(self, target):
        rows = np.arange(0, PAST_2_32[0], 4096)
        grad = target.repeating(PATTERN, PAST_2_32)[::4096, :100]
        expected = element(np.ix_(rows, range(100)), PAST_2_32).sum(0)
        assert_equal(target.get(target.backward(grad, (100,))), expected)


@on(CPU)
@pytest.mark.stress
def test_a_cpu_counts_past_2_to_the_32(target):
    grad = np.broadcast_to(np.ones(PAST_2_32[1]), PAST_2_32)
    assert target.fold(grad, ()) == math.prod(PAST_2_32)


@on(KERNEL)
@pytest.mark.big
@pytest.mark.parametrize(
    ("shape", "src_shape"),
    [
        stress(PAST_2_31_BYTES, (1, 24_007), id="past-2^31-bytes"),
        pytest.param(PAST_2_32, (1000, 999), id="ragged"),
        stress((70_001, 60, 1024), (70_001, 1, 4), id="70001-samples"),
    ],
)
@pytest.mark.parametrize("function", ["forward", "add", "multiply"])
def test_huge_layer(target, function, shape, src_shape):
    def expected_at(index):
        tiled = element([(i - 8) % period for i, period in zip(index, src_shape)], src_shape)
        if function == "forward":
            return tiled
        return getattr(np, function)(element(index, shape), tiled)

    src = target.repeating(PATTERN, src_shape)
    options = {"offset": (-8,) * len(shape), "tiled_axes": oracle.axes_to_tile(shape, src_shape)}
    if function == "forward":
        result = tessreduce.forward(src, shape, **options)
    else:
        result = getattr(tessreduce, function)(target.repeating(PATTERN, shape), src, **options)
    assert_samples(target, result, expected_at)


@on(KERNEL)
@pytest.mark.big
@pytest.mark.stress
def test_forward_of_a_huge_source(target):
    def expected_at(index):
        return element([(i - 2) % period for i, period in zip(index, PAST_2_32)], PAST_2_32)

    result = tessreduce.forward(target.repeating(PATTERN, PAST_2_32), (4, 70_000), offset=-2)
    assert_samples(target, result, expected_at)


@on(KERNEL)
@pytest.mark.big
@pytest.mark.parametrize(
    ("shape", "src_dims", "formula"),
    [
        pytest.param((46_342, 46_346), (46_340, 46_344), (-1, "reflect", 1), id="reflect"),
        stress((2**31 + 70,), (2**31 + 64,), (-3, "edge", 1), id="one-axis"),
        stress((46_343, 46_345), (23_172, 23_173), (0, "wrap", 2), id="ragged-pairs"),
        stress((46_343, 46_344), (363, 363), (0, "wrap", 128), id="ragged-blocks"),
        stress(JUST_UNDER_2_31, (46_335, 46_336), (-1, "symmetric", 1), id="just-under-2^31"),
    ],
)
def test_modes_past_2_to_the_31_elements(target, shape, src_dims, formula):
    offset, mode, stretch = formula

    def sources(index, size):
        return oracle.source_of((index + offset) // stretch, size, mode)

    def sum_at(*index):
        near = [
            np.arange(max((i - 9) * stretch, 0), min((i + 9) * stretch, n))
            for i, n in zip(index, shape)
        ]
        copies = [own[sources(own, size) == i] for own, size, i in zip(near, src_dims, index)]
        return element(np.ix_(*copies), shape).sum()

    options = {"offset": offset, "mode": mode, "stretch": stretch}
    summed = target.backward(target.repeating(PATTERN, shape), src_dims, **options)
    assert_samples(target, summed, lambda index: list(map(sum_at, *index)), width=8)
    del summed
    padded = tessreduce.forward(target.repeating(PATTERN, src_dims), shape, **options)
    assert_samples(
        target, padded, lambda index: element([*map(sources, index, src_dims)], src_dims)
    )


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", MODES)
def test_a_pad_of_over_65535_rows_or_samples(target, mode):
    for problem in (
        Problem((70_001, 10), (8,), 1, -1, mode=mode),
        Problem((70_003, 10), (70_001, 8), 0, -1, mode=mode),
    ):
        check_forward(target, problem)
        check_backward(target, problem)


@on(FRAMEWORKS)
def test_one_float16_pixel_replicated_to_96_by_96(target):
    """Added up in float16, the gradient would stop at 2,048. It is a plain sum of rows."""
    pixels = small_integers((4, 8, 1, 1), "float16")
    padded = tessreduce.pad(target.put(pixels), {2: (47, 48), 3: (47, 48)}, "edge")
    assert_equal(target.get(padded), np.broadcast_to(pixels, (4, 8, 96, 96)))
    ones, formula = np.ones(padded.shape, "float16"), {"offset": -47, "mode": "edge"}
    assert (target.fold(ones, (1, 1), batch_dims=2, **formula) == 96 * 96).all()
    grad = ArraySpec(ones.shape, "float16")
    plain = tessreduce.plan(grad, (1, 1), batch_dims=2)
    assert tessreduce.plan(grad, (1, 1), batch_dims=2, **formula) == plain


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("offset", [0, 1])
def test_planning_32_ragged_axes_takes_milliseconds(device, offset):
    def seconds(first_extent):
        grad = ArraySpec((first_extent,) + (3,) * 31, device=device)
        start = time.thread_time()
        tessreduce.plan(grad, (2,) * 32, offset=offset)
        return time.thread_time() - start

    assert min(map(seconds, (3, 5, 7))) < 0.05


HUGE_BROADCASTS = [((2**21, 2**21), ()), ((2**21, 2**21), (1, 2**21)), ((2**10, 2**32), (2**10, 3))]


@pytest.mark.parametrize("more", [1, 2**10])
@pytest.mark.parametrize(("shape", "src_dims"), HUGE_BROADCASTS, ids=str)
def test_a_broadcast_up_to_the_limit_fits_the_grid(shape, src_dims, more):
    grad = ArraySpec((more, *shape), element_strides=(0, 0, 0))
    for launch in tessreduce.plan(grad, src_dims, backend="kernel")._steps:
        assert 0 < launch.grid[0] < 2**31
        assert 0 < launch.grid[1] < 2**16
        assert launch.packed_params()


@on(KERNEL)
@pytest.mark.big
@pytest.mark.stress
@pytest.mark.parametrize(("shape", "src_dims"), HUGE_BROADCASTS, ids=str)
def test_a_broadcast_of_2_to_the_42_elements(target, shape, src_dims):
    total = target.fold(np.broadcast_to(np.int8(1), shape), src_dims)
    assert total.sum() == 2**42
    assert np.ptp(total) <= 1
