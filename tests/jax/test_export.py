"""`jax.export` with symbolic shapes: one program gives what NumPy arrays do, at every size."""

import numpy as np
import pytest
from tests.support.host import assert_equal, small_integers
from tests.support.problems import MODES

import tessreduce
from tessreduce import add, affine, backward, forward, multiply, pad, repeat, tile

jax = pytest.importorskip("jax")

SIZES = [{"n": 1, "m": 1}, {"n": 2, "m": 5}, {"n": 7, "m": 3}]


def export(function, shapes, dtype="float32", constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), dtype) for s in shapes]
    return jax.export.export(jax.jit(function))(*specs)


def arrays_of(shapes, sizes, dtype="float32"):
    known = [eval(f"[{shape}]", dict(sizes)) for shape in shapes]
    return [small_integers(tuple(shape), dtype, seed) for seed, shape in enumerate(known)]


def check(function, *shapes, dtype="float32", sizes=SIZES):
    exported = export(function, shapes, dtype)
    for each in sizes:
        arrays = arrays_of(shapes, each, dtype)
        assert_equal(np.asarray(exported.call(*arrays)), function(*arrays))


def refusal(exported, *arrays):
    """JAX reports a failed check of shapes as the cause of an error of its own."""
    with pytest.raises(ValueError) as caught:
        exported.call(*arrays)
    return f"{caught.value} {caught.value.__cause__}"


CALLS = {
    "forward-batch": (lambda x: forward(x, 6, batch_dims=1, offset=-1), "n, 4"),
    "backward-batch": (lambda g: backward(g, (2, 3), batch_dims=1, offset=1), "n, 5, 7"),
    "broadcast": (lambda x, s: forward(s, x.shape), "n, m, 4", "2"),
    "sum": (lambda g: backward(g, 3), "n, m, 7"),
    "weighted": (lambda g, w: backward(g, (2, g.shape[1]), weight=w), "n, m", "n, 1"),
    "add": (lambda x, s: add(x, s, tiled_axes=2), "n, m, 6", "m, 4"),
    "multiply": (lambda x, s: multiply(x, s, offset=1, tiled_axes=0), "n, 6", "m, 1"),
    "broadcast-x": (lambda x, s: multiply(x, s, tiled_axes=1), "1, 6", "n, 3"),
    "blocks": (lambda x, s: multiply(x, s, stretch=4), "4*n", "n"),
    "ragged-blocks": (lambda x: multiply(x, x[::4], stretch=4), "n"),
    "affine": (affine, "n, m, 3", "n, 1, 3", "m, 1"),
    "pad-to-a-multiple": (lambda x: pad(x, {0: (0, -x.shape[0] % 4)}, "edge"), "n, 2"),
    "pad-by-a-shape": (lambda x, y: pad(x, (y.shape[0], 1), "reflect"), "n, 3", "m"),
    "repeat": (lambda x: repeat(x, 2, (0, 2)), "n, m, 3"),
    "repeat-flat": (lambda x: repeat(x, 2), "n, m"),
    "repeat-by-a-shape": (lambda x, y: repeat(x, y.shape[0] - 1, 0), "n, 2", "m"),
    "tile": (lambda x, y: tile(x, (2, y.shape[0] - 1, 3)), "n, 2", "m"),
    "maybe-empty": (lambda x: tile(x[1:], 2), "n"),
    "number": (lambda x: multiply(x, x.shape[0]), "n, 2"),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_function(name):
    check(*CALLS[name])


@pytest.mark.parametrize("name", ["forward-batch", "weighted", "multiply", "pad-by-a-shape"])
def test_gradients(name):
    function, *shapes = CALLS[name]
    gradient = jax.grad(lambda *arrays: (function(*arrays) ** 2).sum(), range(len(shapes)))
    exported = export(gradient, shapes)
    for sizes in SIZES:
        arrays = [*map(jax.numpy.asarray, arrays_of(shapes, sizes))]
        for actual, expected in zip(exported.call(*arrays), gradient(*arrays), strict=True):
            assert_equal(np.asarray(actual), np.asarray(expected))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", [forward, backward])
@pytest.mark.parametrize(
    "formula",
    [lambda n, m: (-3, 1), lambda n, m: (9, 2), lambda n, m: (m - 2 * n, m)],
    ids=["padded", "cropped-blocks", "symbolic"],
)
def test_modes_offsets_and_stretches(mode, function, formula):
    def call(x, y):
        offset, stretch = formula(x.shape[0], y.shape[0])
        return function(x, (y.shape[0] * 2 - 1, 4), offset=offset, mode=mode, stretch=stretch)

    check(call, "n, 3", "m")


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "complex64"])
def test_dtypes(dtype):
    def call(x):
        return backward(pad(x, 2, "edge"), (3, 2), mode="symmetric", dtype=dtype)

    check(call, "n, m", dtype=dtype)


def test_an_operand_of_a_lower_kind():
    check(lambda x, src: multiply(x, src > 0, tiled_axes=0), "n", "m")


def test_a_long_sum_is_exact():
    total = export(lambda grad: backward(grad, 1), ["n"]).call(np.ones(2**25, "float32"))
    assert total.tolist() == [2**25]


def test_a_result_has_the_plainest_shape():
    exported = export(lambda x: forward(x, 6, batch_dims=1, offset=-1), ["n, 4"])
    assert str(exported.out_avals[0].shape) == "(n, 6)"


@pytest.mark.parametrize("layer", [add, multiply, lambda x, s, **named: affine(x, s, s, **named)])
def test_a_named_axis_is_tiled_or_cropped_even_to_1(layer):
    sizes = [*SIZES, {"n": 1, "m": 16}]
    check(lambda x, src: layer(x, src, tiled_axes=1), "3, n, 8", "1, m, 8", sizes=sizes)


def test_an_empty_source_is_refused_when_run():
    exported = export(lambda x: forward(x[1:], 4), ["n"])
    assert exported.call(np.arange(3.0, dtype="float32")).tolist() == [1, 2, 1, 2]
    assert "nothing to tile on axis 0" in refusal(exported, np.ones(1, "float32"))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (add, r"src \(m,\) against x \(n,\) has m for n"),
        (lambda x, y: backward(x, 1, weight=y), r"weight \(m,\) does not broadcast to grad \(n,\)"),
        (lambda x, y: forward(x, y.shape[0] - 2), r"dims \(m - 2,\)"),
        (lambda x, y: pad(x, y.shape[0] - 2), "pad_width holds m - 2"),
    ],
)
def test_what_jax_cannot_prove_is_refused_by_name(function, words):
    with pytest.raises(ValueError, match=words):
        export(function, ["n", "m"])


def test_a_constraint_is_a_proof():
    exported = export(lambda x: forward(x, x.shape[0] - 2), ["n"], constraints=["n >= 2"])
    assert exported.call(np.arange(5.0, dtype="float32")).tolist() == [0, 1, 2]


def test_plan_needs_known_extents():
    with pytest.raises(TypeError, match="grad is symbolic"):
        export(lambda grad: tessreduce.plan(grad, 2), ["n"])
