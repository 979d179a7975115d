"""Whatever a caller passes, an error is a short `ValueError` or `TypeError` that names it."""

import importlib
import re

import numpy as np
import pytest
from tests.support.targets import CPU, FRAMEWORKS, on

import tessreduce
from tessreduce import ArraySpec

X, SRC = np.ones((4, 6), "float32"), np.ones((2, 3), "float32")
FORMULA = {
    "batch_dims": 0,
    "offset": 0,
    "mode": "wrap",
    "stretch": 1,
    "tiled_axes": "all",
    "out": None,
}
SUM = {"weight": None, "dtype": None, "accumulate": False, "backend": "auto"}
LAYER = {"x": X, "src": SRC, "offset": 0, "stretch": 1, "tiled_axes": (0, 1), "dtype": None}
VALID = {
    "backward": {"grad": X, "src_dims": (2, 3), **FORMULA, **SUM},
    "plan": {"grad": X, "src_dims": (2, 3), **FORMULA, **SUM},
    "forward": {"src": SRC, "dims": (4, 6), **FORMULA},
    "add": LAYER,
    "multiply": LAYER,
    "affine": {"x": X, "scale": X, "shift": X, "stretch": 1, "tiled_axes": (), "dtype": None},
    "pad": {"x": X, "pad_width": 1, "mode": "edge"},
    "repeat": {"x": X, "repeats": 2, "axis": 0},
    "tile": {"x": X, "reps": 2},
    "ArraySpec": {"shape": (4, 6), "dtype": "float32", "element_strides": None, "device": "cuda"},
}
MISTAKES = [
    *(None, 1.5, True, "x" * 10**5, b"ab", ..., len, np.ndarray, {1, 2}, ArraySpec(3)),
    *(2**62, 10**400, -(10**400), (10**400, 1), ((10**400, 1), (1, 1)), {10**400: 1}),
    *((1,) * 1000, [1] * 1000, ((1, 1),) * 1000, ("wrap",) * 1000, range(10**20), [[1], [1, 2]]),
    *(np.ones((300, 300), int), np.ones((10**7, 0), int), np.array([None]), np.array(["wrap"])),
    *(np.dtype([(f"field{n}", "f") for n in range(100)]), dict.fromkeys(range(1000), 1)),
]


def check_mistakes(function, put, mistakes):
    """Some of the mistakes are right for some argument, and then nothing is raised."""
    valid = {
        name: put(v) if isinstance(v, np.ndarray) else v for name, v in VALID[function].items()
    }
    for name in valid:
        messages = []
        for mistake in mistakes:
            try:
                getattr(tessreduce, function)(**valid | {name: mistake})
            except (TypeError, ValueError) as error:
                messages.append(str(error))
        assert messages, name
        assert [m[:400] for m in messages if len(m) > 330 or not re.search(rf"\b{name}\b", m)] == []


@pytest.mark.parametrize("function", VALID)
class TestEveryArgument:
    @on(CPU)
    def test_plain_values(self, target, function):
        check_mistakes(function, target.put, MISTAKES)

    @pytest.mark.needs("torch")
    def test_tensors(self, function):
        torch = importlib.import_module("torch")
        pair, learner = torch.ones(2, dtype=int), torch.ones((), requires_grad=True)
        mistakes = torch.ones(300, 300), pair.to("meta"), pair.to_sparse(), [learner]
        check_mistakes(function, torch.tensor, mistakes)

    @pytest.mark.needs("jax")
    def test_jax_arrays_and_tracers(self, function):
        jax = importlib.import_module("jax")
        key, large = jax.random.key(0), jax.numpy.ones((300, 300))

        def traced(n, pair):
            check_mistakes(function, jax.numpy.asarray, [n, pair, (n, n), [pair], key, large])

        jax.eval_shape(traced, 1, np.ones(2, "int32"))


@on(FRAMEWORKS)
@pytest.mark.parametrize("shape", [(3,), (2, 3), (1000, 1000)], ids=str)
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("src_dims", tessreduce.backward),
        ("src_dims", tessreduce.plan),
        ("dims", tessreduce.forward),
        ("shape", lambda _, array: ArraySpec(array)),
    ],
)
def test_an_array_for_its_shape(target, name, call, shape):
    with pytest.raises(TypeError, match=rf"^{name} .{{,120}}; pass its \.shape"):
        call(target.put(X), target.put(np.ones(shape, "float32")))


@pytest.mark.needs("jax")
@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: (0, n)], ids=["one", "tuple"])
def test_a_traced_offset(wrap):
    jax = importlib.import_module("jax")
    with pytest.raises(TypeError, match=r"^offset .* traced; .* static under jit"):
        jax.jit(lambda src, n: tessreduce.forward(src, (4, 6), offset=wrap(n)))(SRC, 1)


@on(FRAMEWORKS)
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("grad", lambda one, huge: tessreduce.backward(huge, ())),
        ("grad", lambda one, huge: tessreduce.plan(huge, (), backend="cutensor")),
        ("src_dims", lambda one, huge: tessreduce.backward(one, (2**26, 2**26 + 1))),
        ("dims", lambda one, huge: tessreduce.forward(one, (0, 10**30))),
        ("x", lambda one, huge: tessreduce.add(huge[:, :1], huge[:1])),
        ("pad_width", lambda one, huge: tessreduce.pad(one, 2**26)),
        ("repeats", lambda one, huge: tessreduce.repeat(one, 2**53)),
        ("reps", lambda one, huge: tessreduce.tile(one, 2**53)),
    ],
)
def test_sizes_past_the_limit(target, name, call):
    one = np.ones((1, 1), "float32")
    with pytest.raises(ValueError, match=rf"\b{name}\b.* the limit is 2\^52 elements"):
        call(target.put(one), target.put(np.broadcast_to(one, (2**26, 2**26 + 1))))
