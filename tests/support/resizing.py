"""Resizes as dense matrices, written entry by entry from their definition.

The functions take NumPy, PyTorch and JAX arrays, so the last two can differentiate and batch them.
"""

import math
import sys
from fractions import Fraction
from functools import lru_cache

import numpy as np

ALIASES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
HALF = Fraction(1, 2)


def _keys(x, a):
    x = abs(x)
    return (
        (a + 2) * x**3 - (a + 3) * x**2 + 1
        if x < 1
        else a * (x**3 - 5 * x**2 + 8 * x - 4) * (x < 2)
    )


def _triangle(x):
    return max(1 - abs(x), 0)


def row(o, n, m, mode, factor=None, align_corners=False, antialias=False):
    """Returns the inputs of output `o`, each with its weight. Positions are exact fractions."""
    if mode.startswith("nearest"):
        step = np.float32(1 / factor) if factor else np.float32(n) / np.float32(m)
        middle = np.float32(0.5 if mode == "nearest-exact" else 0)
        return [(min(int((np.float32(o) + middle) * step), n - 1), 1)]
    if mode == "area":
        taps = range(o * n // m, -(-(o + 1) * n // m))
        return [(i, 1 / len(taps)) for i in taps]
    if align_corners:
        step = Fraction(n - 1, m - 1) if m > 1 else 0
    else:
        step = 1 / Fraction(str(factor)) if factor else Fraction(n, m)
    if antialias:
        middle, width = step * (o + HALF), max(step, 1)
        radius = width * (1 if mode == "linear" else 2)
        taps = range(max(int(middle - radius + HALF), 0), min(int(middle + radius + HALF), n))
        distances = [float((i + HALF - middle) / width) for i in taps]
        weights = [_triangle(x) if mode == "linear" else _keys(x, -0.5) for x in distances]
        total = sum(weights)
        return [(i, weight / total) for i, weight in zip(taps, weights)]
    centre = step * o if align_corners else step * (o + HALF) - HALF
    if mode == "linear":
        centre = max(centre, 0)
        first = math.floor(centre)
        return [(min(i, n - 1), _triangle(float(i - centre))) for i in (first, first + 1)]
    taps = range(math.floor(centre) - 1, math.floor(centre) + 3)
    return [(min(max(i, 0), n - 1), _keys(float(i - centre), -0.75)) for i in taps]


@lru_cache(64)
def matrix(n, m, *filter):
    result = np.zeros((m, n))
    for o in range(m):
        for i, weight in row(o, n, m, *filter):
            result[o, i] += weight
    return result


def matrices(sources, samples, mode, scale_factor=None, align_corners=False, antialias=False):
    """As in PyTorch on a GPU, a call that changes no extent is a copy unless it antialiases."""
    factors = _for_each(scale_factor, sources)
    if tuple(sources) == tuple(samples) and not antialias:
        return [np.eye(n) for n in sources]
    mode = ALIASES.get(mode, mode)
    return [
        matrix(int(n), int(m), mode, factor, align_corners, antialias)
        for n, m, factor in zip(sources, samples, factors)
    ]


def interpolate(x, size=None, *, axes=None, **options):
    axes = _axes(x, axes)
    sources = [x.shape[axis] for axis in axes]
    if size is None:
        size = [
            math.floor(n * f) for n, f in zip(sources, _for_each(options["scale_factor"], axes))
        ]
    return apply(x, axes, matrices(sources, _for_each(size, axes), **options))


def interpolate_backward(grad, src_size, *, axes=None, **options):
    axes = _axes(grad, axes)
    forward = matrices(_for_each(src_size, axes), [grad.shape[axis] for axis in axes], **options)
    return apply(grad, axes, [each.T for each in forward])


def apply(x, axes, matrices):
    for axis, each in zip(axes, matrices):
        if "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor):
            x = (x.movedim(axis, -1) @ sys.modules["torch"].tensor(each.T).to(x)).movedim(-1, axis)
        else:
            xp = x.__array_namespace__()
            rows = xp.moveaxis(x, axis, -1)
            product = rows @ each.T if xp is np else xp.matmul(rows, each.T, precision="highest")
            x = xp.moveaxis(product, -1, axis)
    return x


def _axes(x, axes):
    return range(2, x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes


def _for_each(value, axes):
    return value if isinstance(value, tuple | list) else [value] * len(axes)
