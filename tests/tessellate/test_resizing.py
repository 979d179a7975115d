"""`pad`, `repeat` and `tile`, against NumPy's."""

import numpy as np
import pytest
from tests.support.checks import stored, unchanged
from tests.support.host import Layout, assert_equal, small_integers
from tests.support.problems import MODES, for_problems
from tests.support.targets import FRAMEWORKS, on

import tessreduce

CHANNELS_LAST = Layout(order=(0, 2, 3, 1))


def check(target, name, x, *arguments, **options):
    given = target.put(x)
    with unchanged(target, given):
        result = getattr(tessreduce, name)(given, *arguments, **options)
    assert target.owns(result)
    assert_equal(target.get(result), getattr(np, name)(x, *arguments, **options))


def for_arrays(target, call, **options):
    """Calls `call(x, rng)` on arrays of any layout."""

    def run(target, problem):
        x = stored(target, problem.shape, problem.dtype, problem.layout)
        call(x, np.random.default_rng(problem.shape))

    dtypes = "float32", "bfloat16", "int8"
    for_problems(target, run, sizes=(4, 2000), strided=True, dtypes=dtypes, **options)


@on(FRAMEWORKS)
class TestAgainstNumPy:
    @pytest.mark.parametrize("mode", MODES)
    def test_pad(self, target, mode):
        def call(x, rng):
            widths = rng.choice([0, 0, 1, 1, 2, 3, 11], (x.ndim, 2))
            check(target, "pad", x, tuple(map(tuple, widths.tolist())), mode)

        for_arrays(target, call, share=0.5)

    def test_repeat(self, target):
        def call(x, rng):
            axis = rng.choice([None, *range(-x.ndim, x.ndim)])
            check(target, "repeat", x, int(rng.choice([0, 1, 2, 3, 8, 33])), axis)

        for_arrays(target, call)

    def test_tile(self, target):
        def call(x, rng):
            check(target, "tile", x, rng.choice([0, 1, 1, 2, 2, 5], rng.integers(6)).tolist())

        for_arrays(target, call)

    @pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 0, 3)])
    def test_tiny_and_empty_arrays(self, target, shape):
        x = small_integers(shape) + np.float32(3)
        x = np.asarray(x)
        check(target, "pad", x, 2)
        check(target, "pad", x, 0, "reflect")
        check(target, "repeat", x, 3)
        check(target, "repeat", x, 3, 0)
        check(target, "tile", x, (2, 1, 1, 2))
        check(target, "tile", x, ())

    def test_bool(self, target):
        x = small_integers((5, 9), "bool")
        for mode in MODES:
            check(target, "pad", x, 7, mode)
        check(target, "repeat", x, 2, 1)


@pytest.mark.parametrize(
    "pad_width",
    [
        *(2, np.int8(2), (2,), [2], (1, 2), ((1, 2),), [[3]], ((1,), (2,))),
        *(((1, 2), (0, 3)), [[1, 2], [0, 3]], np.array([[1, 2], [0, 3]]), np.array([1, 2])),
    ],
    ids=repr,
)
def test_numpys_forms_of_pad_width(pad_width):
    x = np.arange(12).reshape(3, 4)
    assert_equal(tessreduce.pad(x, pad_width, "symmetric"), np.pad(x, pad_width, "symmetric"))


def test_a_dict_of_pad_widths():
    x = np.arange(24).reshape(2, 3, 4)
    assert_equal(tessreduce.pad(x, {-1: (1, 2), 0: 3}), np.pad(x, ((3, 3), (0, 0), (1, 2))))


@on(FRAMEWORKS)
def test_a_mode_for_each_axis(target):
    globe = small_integers((3, 6, 8))
    padded = tessreduce.pad(target.put(globe), ((0, 0), (2, 2), (3, 1)), ("reflect", "wrap"))
    at_poles = np.pad(globe, ((0, 0), (2, 2), (0, 0)), "reflect")
    assert_equal(target.get(padded), np.pad(at_poles, ((0, 0), (0, 0), (3, 1)), "wrap"))


@on(FRAMEWORKS)
def test_several_axes_repeat_at_once(target):
    x = small_integers((3, 4, 5))
    given = target.put(x)
    assert_equal(target.get(tessreduce.repeat(given, (2, 3), (-1, 0))), x.repeat(2, 2).repeat(3, 0))
    assert_equal(target.get(tessreduce.repeat(given, 2, (1, 2))), x.repeat(2, 1).repeat(2, 2))


@on(FRAMEWORKS)
@pytest.mark.parametrize("shape", [(2, 8, 5, 6), (2, 8, 1, 6), (2, 8, 5, 1), (1, 8, 1, 1)])
@pytest.mark.parametrize(
    "layout", [CHANNELS_LAST, Layout(order=(0, 1, 2, 3))], ids=["nhwc", "nchw"]
)
def test_pad_and_repeat_keep_the_memory_order(target, layout, shape):
    x = target.put(stored(target, shape, "float32", layout))
    for result in tessreduce.pad(x, {2: 1, 3: 2}, "edge"), tessreduce.repeat(x, 2, (2, 3)):
        assert target.get(result).transpose(layout.order).flags.c_contiguous
    assert target.get(tessreduce.tile(x, 2)).flags.c_contiguous


@on(FRAMEWORKS)
def test_a_contiguous_x_gives_c_order_whatever_the_strides_of_its_unit_axes(target):
    for x in small_integers((1, 8, 16)).transpose(1, 0, 2), small_integers((4, 1)).T:
        assert x.flags.c_contiguous
        for result in tessreduce.pad(target.put(x), 1), tessreduce.repeat(target.put(x), 3, (0, 1)):
            assert target.get(result).flags.c_contiguous


@on(FRAMEWORKS)
@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        ("pad", (-1,), ValueError, "pad_width holds -1"),
        ("pad", (((0, 1), (2, -3)),), ValueError, "pad_width holds -3"),
        ("pad", (1.0,), TypeError, "pad_width 1.0"),
        ("pad", (((1, 1), (1, True)),), TypeError, "pad_width .* True"),
        ("pad", (None,), TypeError, "pad_width None"),
        ("pad", ((1, 1, 2, 2),), ValueError, "pad_width has 4 widths"),
        ("pad", (((1, 1),) * 3,), ValueError, "pad_width has 3 entries"),
        ("pad", ({2: 1},), ValueError, "pad_width names axis 2"),
        ("pad", ({1: 1, -1: 1},), ValueError, "pad_width names .* twice"),
        ("pad", (1, "circular"), ValueError, "mode 'circular' .* 'wrap'"),
        ("pad", (1, ("edge",)), ValueError, "mode .* no entry for axis 0"),
        ("pad", (1, ("edge",) * 3), ValueError, "mode .* has 3 entries"),
        ("pad", (1, "edge"), ValueError, "pad_width extends axis 1 .* empty"),
        ("repeat", (-1,), ValueError, "repeats holds -1"),
        ("repeat", (2.0,), TypeError, "repeats 2.0"),
        ("repeat", ([1, 2, 3], 0), ValueError, "repeats has 3 counts .* each element"),
        ("repeat", ((1, 2, 3), (0, 1)), ValueError, "repeats has 3 counts"),
        ("repeat", (2, 2), ValueError, "axis names axis 2"),
        ("repeat", (2, (0, -2)), ValueError, "axis names .* twice"),
        ("tile", ((2, -1),), ValueError, "reps holds -1"),
        ("tile", ((1,) * 33,), ValueError, "reps .* 33 axes"),
    ],
)
def test_bad_input(target, name, arguments, error, words):
    with pytest.raises(error, match=words) as raised:
        getattr(tessreduce, name)(target.put(np.ones((3, 0), "float32")), *arguments)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", ["pad", "repeat", "tile"])
def test_x_must_be_an_array(name):
    with pytest.raises(TypeError, match="x is a NoneType"):
        getattr(tessreduce, name)(None, 1)
