"""Whatever a caller passes, an error is a short `ValueError` or `TypeError` that names it."""

import importlib
import re

import numpy as np
import pytest
from tests.support.operations import OPERATIONS
from tests.support.targets import CPU, on

import tessreduce
from tessreduce import ArraySpec

VALID = {each.name: each.arguments for each in OPERATIONS}
VALID["plan"] = VALID["backward"]
VALID["ArraySpec"] = {
    "shape": (4, 6),
    "dtype": "float32",
    "element_strides": None,
    "device": "cuda",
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
