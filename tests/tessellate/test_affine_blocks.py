"""`affine` with a stretch, as for the scale and the zero point of each block."""

import importlib
import random

import numpy as np
import pytest
from tests.support import oracle
from tests.support.checks import stored
from tests.support.host import assert_equal, rounded
from tests.support.problems import draw_layout, draw_mapped_axis
from tests.support.targets import CPU, FRAMEWORKS, KERNEL, NUMPY, TORCH_CPU, on

from tessreduce import affine

TORCH = TORCH_CPU, KERNEL[1]


def draw_blocks(rng):
    """Shapes for `affine`, in which each source has a value for each block, one value, or tiles."""
    rank = rng.choice([1, 2, 2, 3, 5])
    shape = [rng.choice([1, 3, 8, 13, 32, 67][: 3 if rank > 3 else 6]) for _ in range(rank)]
    stretch = tuple(draw_mapped_axis(rng, extent, ("wrap",))[3] % 2**70 or 2 for extent in shape)
    blocks = [-(-extent // size) for extent, size in zip(shape, stretch)]
    tiled = tuple(axis for axis in range(rank) if rng.random() < 0.3)
    sources = [
        tuple(rng.choice([n, n, 1] + [2, n + 1] * (axis in tiled)) for axis, n in enumerate(blocks))
        for _ in range(2)
    ]
    shorter = rng.randrange(2)
    sources[shorter] = sources[shorter][rng.choice([0, 0, 1, rank]) :]
    tiled += tuple(axis for axis, extent in enumerate(shape) if extent == 1 and axis not in tiled)
    return (tuple(shape), *sources), {"stretch": stretch, "tiled_axes": tiled}


def affine_and_gradients(x, scale, shift, grad, stretch, tiled_axes):
    big_scale, big_shift = (
        oracle.widen(oracle.forward(each, x.shape, stretch=stretch)) for each in (scale, shift)
    )
    return (
        oracle.widen(x) * big_scale + big_shift,
        oracle.widen(grad) * big_scale,
        oracle.backward(grad, scale.shape, weight=x, stretch=stretch),
        oracle.backward(grad, shift.shape, stretch=stretch),
    )


@pytest.mark.parametrize("seed", range(4))
class TestAffineInBlocks:
    def draws(self, target, seed, count):
        rng, dtype = random.Random(seed), ["float32", "bfloat16"][seed % 2]
        for _ in range(count):
            shapes, options = draw_blocks(rng)
            arrays = [
                stored(target, shape, dtype, draw_layout(rng, len(shape), broadcast=False), index)
                for index, shape in enumerate((*shapes, shapes[0]))
            ]
            yield (
                arrays,
                options,
                [rounded(a, dtype) for a in affine_and_gradients(*arrays, **options)],
            )

    @on(FRAMEWORKS)
    def test_values(self, target, seed):
        for arrays, options, expected in self.draws(target, seed, 50 if target in CPU else 16):
            assert_equal(target.get(affine(*map(target.put, arrays[:3]), **options)), expected[0])

    @on(TORCH)
    @pytest.mark.parametrize("keeps_graph", [False, True])
    def test_gradients(self, target, seed, keeps_graph):
        for arrays, options, expected in self.draws(target, seed, 20 if target in CPU else 8):
            *inputs, grad = (target.put(each).requires_grad_() for each in arrays)
            y = affine(*inputs, **options)
            found = target.xp.autograd.grad(y, inputs, grad.detach(), create_graph=keeps_graph)
            for actual, wanted in zip((y, *found), expected, strict=True):
                assert_equal(target.get(actual.detach()), wanted)

    @pytest.mark.needs("jax")
    def test_jax(self, seed):
        jax = importlib.import_module("jax")
        for arrays, options, expected in self.draws(NUMPY, seed, 3):
            *inputs, grad = map(jax.numpy.asarray, arrays)
            y, pull_back = jax.vjp(lambda *each, options=options: affine(*each, **options), *inputs)
            for actual, wanted in zip((y, *pull_back(grad)), expected, strict=True):
                assert_equal(np.asarray(actual), wanted)
