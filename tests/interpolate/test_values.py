"""Resizes give their dense matrices' values, and their adjoints the transposes'."""

import random
from dataclasses import replace

import numpy as np
import pytest
from tests.support import resizing
from tests.support.host import HALVES, INTEGERS, Layout, assert_equal, normal, small_integers
from tests.support.resize_cases import FILTERS, Resize, every_filter
from tests.support.targets import FRAMEWORKS, on, on_each

from tessreduce import interpolate, interpolate_backward
from tessreduce._ops.interpolate.taps import Filter, Resampling

CHANNELS_LAST = Layout((0, 2, 3, 1))


@pytest.mark.parametrize(
    ("options", "size", "expected"),
    [
        ({"mode": "nearest"}, 6, [0, 0, 8, 16, 16, 40]),
        ({"mode": "nearest-exact"}, 6, [0, 8, 8, 16, 40, 40]),
        ({"mode": "linear"}, 8, [0, 2, 6, 10, 14, 22, 34, 40]),
        ({"mode": "linear", "align_corners": True}, 7, [0, 4, 8, 12, 16, 28, 40]),
        ({"mode": "linear"}, 2, [4, 28]),
        ({"mode": "linear", "antialias": True}, 2, [40 / 7, 176 / 7]),
        ({"mode": "cubic"}, 2, [3.25, 28.75]),
        ({"mode": "area"}, 3, [4, 12, 28]),
    ],
    ids=str,
)
def test_worked_examples(options, size, expected):
    np.testing.assert_allclose(interpolate([0.0, 8, 16, 40], size, axes=0, **options), expected)


@on(FRAMEWORKS)
@every_filter
@pytest.mark.parametrize("size", [(23, 40), (5, 3), (1, 1), (9, 1)], ids=str)
def test_every_filter_growing_and_shrinking(target, filter, size):
    Resize((2, 3, 9, 16), (2, 3), size, filter).check(target)


@on(FRAMEWORKS)
@every_filter
def test_sources_of_one_element(target, filter):
    Resize((2, 1, 1, 5), (2, 3), (4, 7), filter).check(target)
    Resize((2, 3, 1, 1), (2, 3), (4, 7), filter).check(target)


@on(FRAMEWORKS)
@every_filter
def test_the_adjoint_identity(target, filter):
    case = Resize((3, 11, 2, 30), (3, 1), (13, 82), filter, "float64")
    x, y = case.values(), case.values(is_adjoint=True)
    forward, adjoint = case.call(target.put(x)), case.call(target.put(y), is_adjoint=True)
    assert np.vdot(target.get(forward), y) == pytest.approx(np.vdot(x, target.get(adjoint)), 1e-12)


@on(FRAMEWORKS)
@pytest.mark.parametrize(("extent", "size", "factor"), [(2, 82, None), (2, 2, 1.25), (5, 10, 2.1)])
def test_nearest_where_pytorchs_gradient_is_not_its_adjoint(target, extent, size, factor):
    options = {"mode": "nearest"} | ({"scale_factor": (factor, 2)} if factor else {})
    Resize((1, 2, extent, 3), (2, 3), (size, 6), options).check(target)


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nearest_breaks_ties_alike_everywhere(target, mode, dtype):
    for extents in (2, 41), (6, 327), (14, 287), (2, 164), (112, 194):
        Resize((1, 4, 3, extents[0]), (2, 3), (5, extents[1]), {"mode": mode}, dtype).check(target)


@pytest.mark.parametrize("dtype", [">i2", ">f4", ">c8"])
def test_the_other_byte_order(dtype):
    x = np.arange(1, 4).astype(dtype)
    assert interpolate(x, 4, mode="nearest", axes=0).tolist() == [1, 1, 2, 3]
    assert interpolate_backward(x, 2, mode="nearest", axes=0).tolist() == [3, 3]


@on(FRAMEWORKS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_complex_inf_keeps_its_other_part(target):
    x = target.put(np.array([1, np.inf, 3, 2], "complex64"))
    result = target.get(interpolate(x, 8, mode="linear", axes=0))
    assert_equal(result, np.array([1, *[np.inf] * 4, 2.75, 2.25, 2], "complex64"))


@on(FRAMEWORKS)
@pytest.mark.parametrize("antialias", [False, True])
def test_a_factor_that_changes_no_extent_copies_unless_it_antialiases(target, antialias):
    values = normal((1, 2, 6, 5))
    result = interpolate(target.put(values), scale_factor=1.1, mode="linear", antialias=antialias)
    assert np.array_equal(target.get(result), values) != antialias


def holders_of(dtype):
    """CuPy can view memory as float8, but can't allocate such an array."""
    return [each for each in FRAMEWORKS if each.framework != "cupy" or "float8" not in dtype]


@on_each("dtype", [*INTEGERS, "bool", "float8_e4m3fn", *HALVES, "complex128"], holders_of)
def test_nearest_copies_the_bits_of_every_dtype(target, dtype):
    size = np.dtype(dtype).itemsize
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (2, 5, 12 * size))
    values = bits.astype("uint8").view(dtype)
    result = interpolate(target.put(values), (7, 20), mode="nearest", axes=(1, 2))
    rows, columns = (resizing.matrix(*pair, "nearest").argmax(1) for pair in ((5, 7), (12, 20)))
    assert target.get(result).tobytes() == values[:, rows][:, :, columns].tobytes()


@on(FRAMEWORKS)
@pytest.mark.parametrize("size", [3, 4])
def test_integer_gradients_are_widened(target, size):
    grad = target.put(np.full((1, 1, 12 + size % 3), 100, "int8"))
    result = target.get(interpolate_backward(grad, size, mode="nearest"))
    assert (result.dtype, result.sum()) == ("int64", 100 * grad.shape[-1])


def named_inputs(n, m, filter):
    """Marks the inputs that PyTorch reads for each output, those of weight zero too."""
    marks = np.zeros((m, n), bool)
    for o in range(m):
        marks[o, [i for i, _ in resizing.row(o, n, m, **filter)]] = True
    return marks


@on(FRAMEWORKS)
@every_filter
@pytest.mark.parametrize("size", [(27, 48), (4, 5)], ids=str)
@pytest.mark.parametrize("layout", [Layout(), CHANNELS_LAST], ids=["contiguous", "channels-last"])
@pytest.mark.parametrize("gap", [0, 1], ids=["dense", "with-gaps"])
@pytest.mark.parametrize("is_adjoint", [False, True])
def test_a_nan_reaches_only_outputs_that_have_it_as_a_tap(
    target, filter, size, layout, gap, is_adjoint
):
    """On a GPU, small maps go to another kernel unless they have gaps."""
    layout = replace(layout, padding=(0, 0, gap, 0))
    case = Resize((2, 4, 9, 16), (2, 3), size, filter, layout=layout)
    values = case.values(is_adjoint)
    clean = target.get(case.call(target.put(values), is_adjoint))
    values[0, 1, 2, 3], values[1, 0, -1, -1] = np.nan, np.inf
    result = target.get(case.call(target.put(values), is_adjoint))
    weighs = [abs(each) > 1e-9 for each in resizing.matrices(case.src_size, size, **filter)]
    names = [named_inputs(n, m, filter) for n, m in zip(case.src_size, size)]
    must, may = (
        resizing.apply(~np.isfinite(values), (2, 3), [m.T if is_adjoint else m for m in each])
        for each in (weighs, names)
    )
    assert not np.isfinite(result[must]).any()
    np.testing.assert_allclose(result[~may], clean[~may], 0, 0 if target.on_gpu else 1e-5)
    if filter["mode"] != "cubic" and (target.on_gpu or target.framework == "numpy"):
        assert np.isposinf(result[1][must[1]]).all()


@on(FRAMEWORKS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "area"])
@pytest.mark.parametrize("extents", [(6, 12), (6, 7), (1, 5), (16, 1)], ids=str)
def test_both_directions_keep_memory_order(target, mode, extents):
    for function in interpolate, interpolate_backward:
        x = target.put(CHANNELS_LAST.store(normal((2, 3, extents[0], extents[0]))))
        result = target.get(function(x, extents[1], mode=mode))
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous


@on(FRAMEWORKS)
def test_an_empty_batch(target):
    x = target.put(small_integers((0, 3, 4, 6)))
    assert interpolate(x, (7, 2), mode="cubic").shape == (0, 3, 7, 2)
    assert interpolate_backward(x, (3, 11), mode="area").shape == (0, 3, 3, 11)


@pytest.mark.parametrize("seed", range(4))
def test_no_window_exceeds_the_bound_that_kernels_are_compiled_for(seed):
    rng = random.Random(seed)
    for _ in range(400):
        n, factor = rng.randint(2, 90), rng.choice([None, None, 0.3, 0.5, 1.25, 2, 3, 4.1])
        m = int(n * factor) if factor else rng.choice([rng.randint(1, 90), n // 2, n * 3, n * 8])
        axis = Resampling.of(n, max(m, 1), factor if m else None, Filter(**rng.choice(FILTERS)))
        is_adjoint, group, run = rng.random() < 0.5, rng.choice([1, 2, 4]), rng.choice([1, 2, 4])
        inputs, weights = axis.table(is_adjoint, range(axis.extents(is_adjoint)[1]))
        for first in range(0, len(inputs), group):
            used = inputs[first : first + group][weights[first : first + group] != 0]
            if used.size:
                window = used.max() + 1 - used.min() // run * run
                assert window <= axis.most_inputs(group, is_adjoint, run), (axis, group, run)
