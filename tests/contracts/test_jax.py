"""Every operation agrees with its oracle under JAX's transformations."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
from tests.support.host import small_integers
from tests.support.jax_arrays import (
    assert_same,
    batched,
    gradient,
    second_gradient,
    tangent,
    values,
)
from tests.support.operations import JAX_CASES, every_operation

import tessreduce


@pytest.mark.parametrize("name", JAX_CASES)
@pytest.mark.parametrize(
    ("transform", "dtype"),
    [
        (jax.jit, "float32"),
        (gradient, "float32"),
        (gradient, "complex64"),
        (second_gradient, "float32"),
        (tangent, "float32"),
        (batched, "float32"),
    ],
    ids=["jit", "grad", "complex-grad", "grad-of-grad", "jvp", "vmap"],
)
def test_transformations_agree_with_indexing(name, transform, dtype):
    case = JAX_CASES[name]
    arguments = [*map(jnp.asarray, case.arrays(dtype))]
    actual, expected = (jax.jit(transform(each))(*arguments) for each in (case.ours, case.defined))
    jax.tree.map(assert_same, actual, expected)


@every_operation
def test_a_result_survives_its_input(operation):
    array = values((4,))
    results = operation.identities(tessreduce, array, jnp.float32(0), jnp.float32(1))
    array.delete()
    assert results
    for result in results:
        assert_same(result, small_integers((4,)))
