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
