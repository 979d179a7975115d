"""What the tests of JAX's arrays share."""

import jax
import jax.numpy as jnp
import numpy as np

from .host import assert_equal, small_integers


def values(shape, dtype="float32", seed=0):
    return jnp.asarray(small_integers(shape, dtype, seed))


def assert_same(actual, expected):
    assert isinstance(actual, jax.Array)
    assert_equal(np.asarray(actual), np.asarray(expected))


def gradient(function):
    def loss(*arguments):
        return (function(*arguments) ** 2).real.sum()

    return lambda *arguments: jax.grad(loss, tuple(range(len(arguments))))(*arguments)


def second_gradient(function):
    first = gradient(function)
    return gradient(lambda *arguments: jnp.concatenate([g.ravel() for g in first(*arguments)]))


def tangent(function):
    return lambda *arguments: jax.jvp(function, arguments, tuple(1 - a for a in arguments))


def batched(function):
    def call(first, *others):
        batch = jnp.stack([first, 1 - first], axis=1)
        return jax.vmap(function, (1, *[None] * len(others)))(batch, *others)

    return call


def check_resize(case):
    """The adjoint is held to the matrices as a call, and as the call's own transpose."""
    x, grad = (np.ascontiguousarray(case.values(is_adjoint)) for is_adjoint in (False, True))
    with jax.enable_x64(True):
        case.assert_right(np.asarray(case.call(jnp.asarray(x))), x)
        if case.dtype == "bool":
            return
        adjoint = np.asarray(jax.jit(lambda grad: case.call(grad, is_adjoint=True))(grad))
        case.assert_right(adjoint, grad, is_adjoint=True)
        if "int" not in case.dtype:
            (transposed,) = jax.linear_transpose(case.call, x)(jnp.asarray(grad))
            case.assert_right(np.asarray(transposed), grad, is_adjoint=True)
