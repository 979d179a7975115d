"""`affine`, and the `tiled_axes` and `dtype` that it shares with `add` and `multiply`."""

import random

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import stored, unchanged
from tests.support.host import (
    HALVES,
    NUMBERS,
    Layout,
    assert_equal,
    normal,
    rounded,
    small_integers,
)
from tests.support.targets import FRAMEWORKS, NUMPY, on

import tessreduce

LAYERS = {
    "add": tessreduce.add,
    "multiply": tessreduce.multiply,
    "scale": lambda x, src, **options: tessreduce.affine(
        x, src, src[(0,) * src.ndim + (...,)] * 0, **options
    ),
}
IN_C_ORDER = (Layout(),) * 3
CHANNELS_LAST = Layout(order=(0, 2, 3, 1))


def on_host(target, function, *arrays, **options):
    arrays = [*map(target.put, arrays)]
    with unchanged(target, *arrays):
        return target.get(function(*arrays, **options))


def defined(x, scale, shift):
    return oracle.layer("add", oracle.layer("multiply", x, scale), shift)


def check(target, shapes, dtypes=("float32",) * 3, layouts=IN_C_ORDER, result=None, **options):
    arrays = [stored(target, *each, seed) for seed, each in enumerate(zip(shapes, dtypes, layouts))]
    expected = rounded(defined(*arrays), result or dtypes[0])
    assert_equal(on_host(target, tessreduce.affine, *arrays, **options), expected)


@on(FRAMEWORKS)
class TestAffine:
    @pytest.mark.parametrize(
        "shapes",
        [
            ((), (), ()),
            ((3, 16, 24), (3, 1, 24), (3, 1, 24)),
            ((3, 16, 24), (3, 1, 24), (3, 16, 24)),
            ((2, 6, 7, 7), (2, 6, 1, 1), (2, 1, 7, 7)),
            ((2, 6, 7, 7), (2, 6, 7, 7), (6, 1, 1)),
            ((5,), (4, 1), (3, 1, 1)),
            ((1, 5), (), (4, 5)),
            ((0, 5), (5,), (0, 1)),
            ((1, 5), (0, 1), (5,)),
            ((700, 900), (900,), (700, 1)),
        ],
        ids=str,
    )
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_broadcasts(self, target, shapes, dtype):
        check(target, shapes, (dtype,) * 3)

    @pytest.mark.parametrize("seed", range(16))
    def test_tiles_crops_and_strides(self, target, seed):
        rng = random.Random(seed)
        shape = tuple(rng.choices([2, 3, 8, 9, 16, 70], k=rng.randint(1, 3)))

        def layout():
            order = tuple(rng.sample(range(len(shape)), len(shape)))
            steps = tuple(rng.choices([1, 1, 1, 2, -1, 0], k=len(shape)))
            return rng.choice([Layout(), Layout(order, steps, misalignment=rng.randint(0, 1))])

        small = [tuple(rng.choice([1, n, rng.randint(1, n + 2)]) for n in shape) for _ in "ss"]
        dtypes = rng.choice([("float32",) * 3, ("float32", "float32", "float16")])
        layouts = layout(), layout(), layout()
        check(target, (shape, *small), dtypes, layouts, tiled_axes=range(len(shape)))

    @pytest.mark.parametrize("dtype", ["bool", *NUMBERS])
    def test_every_dtype(self, target, dtype):
        check(target, ((5, 24), (8,), (2, 1)), (dtype,) * 3, tiled_axes=(0, 1))

    @pytest.mark.parametrize(
        "dtypes",
        [
            ("bfloat16", "float32", "bfloat16"),
            ("float16", "float16", "float64"),
            ("float32", "complex64", "float64"),
            ("int8", "float16", "float16"),
            ("bool", "bool", "int32"),
            ("uint8", "int8", "int64"),
        ],
        ids="-".join,
    )
    def test_promotes_as_the_expression_does(self, target, dtypes):
        result = target.promote(target.promote(*dtypes[:2]), dtypes[2])
        check(target, ((5, 24), (24,), (5, 1)), dtypes, result=result)

    @pytest.mark.parametrize(("dtype", "digits"), [("float16", 11), ("bfloat16", 8)])
    def test_rounds_once(self, target, dtype, digits):
        """The product's last term is lost if it is rounded before the shift cancels the rest."""
        unit = 2.0 ** (1 - digits)
        x, shift = np.full(16, 1 + unit, dtype), np.full(1, -1 - 2 * unit, dtype)
        result = on_host(target, tessreduce.affine, x, x[:1].copy(), shift)
        assert_equal(result, np.full(16, unit**2, dtype))

    def test_keeps_the_memory_order_of_x(self, target):
        x = CHANNELS_LAST.store(small_integers((2, 8, 5, 6)))
        result = on_host(target, tessreduce.affine, x, normal((2, 8, 1, 1)), normal(x.shape))
        assert result.strides == x.strides

    def test_takes_little_memory_but_its_result(self, target):
        x, tile = target.repeating(normal(8), (2048, 2048)), target.put(normal((3, 5)))
        taken = target.memory_taken_by(lambda: tessreduce.affine(x, tile, tile, tiled_axes=(0, 1)))
        assert taken < 1.3 * x.nbytes


@pytest.mark.parametrize("numbers", [(2, 3), (0.5, 1), (2, 1j), (True, 2.5)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_python_numbers_promote_as_in_numpy(numbers, dtype):
    x = small_integers((4, 6), dtype)
    assert_equal(tessreduce.affine(x, *numbers), x * numbers[0] + numbers[1])


@on(FRAMEWORKS)
@pytest.mark.parametrize("name", LAYERS)
class TestDtype:
    @pytest.mark.parametrize(
        ("x_dtype", "src_dtype", "dtype"),
        [
            ("bfloat16", "float32", "bfloat16"),
            ("float16", "float16", "float32"),
            ("float32", "float32", "bfloat16"),
            ("float32", "float32", "float64"),
            ("float64", "float16", "float32"),
            ("int16", "float16", "float32"),
            ("complex128", "float32", "complex64"),
            ("int8", "int8", "int32"),
            ("int64", "int32", "uint8"),
        ],
    )
    def test_arithmetic_is_in_the_widest_type(self, target, name, x_dtype, src_dtype, dtype):
        """Every sum and product here is exact in float32."""
        x, src = (np.clip(40 * normal(shape), -99, 99).round() for shape in ((6, 40), (8,)))
        x, src = x.astype(x_dtype), src.astype(src_dtype)
        expected = oracle.layer("add" if name == "add" else "multiply", x, src)
        result = on_host(target, LAYERS[name], x, src, tiled_axes=1, dtype=target.dtype(dtype))
        assert_equal(result, rounded(expected, dtype))

    @pytest.mark.parametrize(("dtype", "digits"), [*zip(HALVES, (11, 8))])
    def test_float64_is_rounded_to_half_once(self, target, name, dtype, digits):
        x, src = np.full(8, 1 + 2.0**-digits + 2.0**-40), np.full(1, float(name != "add"))
        result = on_host(target, LAYERS[name], x, src, dtype=dtype)
        assert_equal(result, np.full(8, 1 + 2.0 ** (1 - digits), dtype))

    @pytest.mark.parametrize("dtype", ["int32", "complex64", "bool"])
    def test_another_kind_is_refused(self, target, name, dtype):
        with pytest.raises(
            TypeError, match=f"dtype is {dtype} but the operands promote to float32"
        ):
            on_host(target, LAYERS[name], normal(4), normal(4), dtype=dtype)


@on(FRAMEWORKS[1:2] + FRAMEWORKS[3:])
def test_a_float32_scalar_is_not_rounded_to_half_first(target):
    x, scalar = np.full(1, 2**-8, "float16"), np.array(2**17, "float32")
    assert_equal(on_host(target, tessreduce.multiply, x, scalar), np.full(1, 512, "float16"))


class TestTiledAxes:
    @pytest.mark.parametrize("name", LAYERS)
    @pytest.mark.parametrize(
        ("x", "src", "words"),
        [
            (
                (4, 16, 8),
                (4, 8),
                r"4 for 16 on axis 1; reshape \w+ to \(4, 1, 8\), .*tiled_axes=\(1,\) to tile",
            ),
            (
                (2, 16, 32, 32),
                (16,),
                r"16 for 32 on axis 3; .*\(16, 1, 1\).*tiled_axes=\(3,\) to tile",
            ),
            ((256, 256), (2, 2), r"2 for 256 on axis 0; give \w+ 1 or 256 .*=\(0, 1\) to tile"),
            ((2, 3), (4, 6), r"4 for 2 on axis 0; .*\(0, 1\) to crop"),
            ((0, 3), (2, 3), r"2 for 0 on axis 0"),
        ],
    )
    def test_likely_mistakes_are_refused_with_their_remedies(self, name, x, src, words):
        x, src = normal(x), normal(src)
        with pytest.raises(ValueError, match=words):
            LAYERS[name](x, src)
        assert LAYERS[name](x, src, tiled_axes=range(x.ndim)).shape == x.shape

    @pytest.mark.parametrize("layer", [tessreduce.add, tessreduce.multiply])
    def test_a_larger_source_is_told_of_swapping(self, layer):
        with pytest.raises(ValueError, match=r"to crop it \(or swap the operands"):
            layer(normal((2, 3)), normal((4, 6)))

    def test_the_defaults(self):
        x, src = np.ones(4), np.arange(2)
        for layer, tiled in (tessreduce.add, [1, 2, 1, 2]), (tessreduce.multiply, [0, 1, 0, 1]):
            assert layer(x, src, tiled_axes=0).tolist() == tiled
            with pytest.raises(ValueError, match=r"src \(2,\) against x \(4,\)"):
                layer(x, src)
        for name, operands in {"scale": (src, x), "shift": (x, src)}.items():
            with pytest.raises(ValueError, match=rf"{name} \(2,\) against x \(4,\)"):
                tessreduce.affine(x, *operands)

    def test_block_scales_are_told_of_stretch(self):
        x, scales = normal((256, 250)), normal((2, 2))
        with pytest.raises(ValueError, match=r"stretch=\(128, 128\) if its blocks have that size"):
            tessreduce.multiply(x, scales)
        declared = tessreduce.multiply(x, scales, stretch=128, tiled_axes=(0, 1))
        assert_equal(declared, tessreduce.multiply(x, scales, stretch=128))
        with pytest.raises(
            ValueError, match="2 for 256 in blocks of 64 on axis 0; give src 1 or 4"
        ):
            tessreduce.multiply(x, scales, stretch=64)

    @pytest.mark.parametrize("form", [1, -2, (1,), [-2], np.int8(1), (2, 1)], ids=repr)
    def test_axes_are_the_results(self, form):
        x, src = normal((6, 3)), normal((4, 2, 1))
        assert_equal(tessreduce.add(x, src, tiled_axes=form), x + np.tile(src, (1, 3, 1)))
        with pytest.raises(ValueError, match=r"tiled_axes=\(1, 2\)"):
            tessreduce.add(x, src, tiled_axes=2)

    @on(FRAMEWORKS)
    def test_a_declared_axis_crops_even_to_one(self, target):
        table = normal((9, 4))
        for length in 1, 3:
            x = normal((2, length, 4), seed=1)
            result = on_host(target, tessreduce.add, x, table, offset=(5, 0), tiled_axes=1)
            assert_equal(result, x + table[5 : 5 + length])
            result = on_host(target, tessreduce.affine, x, table, table, tiled_axes=1)
            np.testing.assert_allclose(result, x * table[:length] + table[:length], 0, 1e-6)

    @on([NUMPY])
    @pytest.mark.parametrize(
        ("shapes", "tiled_axes", "error", "words"),
        [
            (((4,), (2,), ()), 1, ValueError, "names axis 1 but the result has 1 axis"),
            (((), (), ()), 0, ValueError, "has 0 axes; name none"),
            (((4,), (2,), ()), (0, -1), ValueError, "twice"),
            (((4,), (2,), ()), True, TypeError, "tiled_axes"),
            (((4,), (2,), ()), 0.0, TypeError, "tiled_axes"),
            (
                ((4,), (3, 2), ()),
                (0, 1),
                ValueError,
                r"axis 0 of scale \(3, 2\), which x \(4,\) lacks",
            ),
            (((1,), (4,), (2,)), (), ValueError, "have 4 and 2 on axis 0, where x broadcasts"),
            (((4,), (2,), (0,)), 0, ValueError, "tiles an extent of 0"),
        ],
    )
    def test_what_is_unclear_is_refused(self, target, shapes, tiled_axes, error, words):
        with pytest.raises(error, match=words):
            tessreduce.affine(*map(np.ones, shapes), tiled_axes=tiled_axes)
