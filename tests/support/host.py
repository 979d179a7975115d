"""NumPy arrays of any dtype and layout, from which every framework's arrays are made."""

import math
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

HALVES = ("float16", "bfloat16")
WIDE_FLOATS = ("float32", "float64", "complex64", "complex128")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = HALVES + WIDE_FLOATS + INTEGERS

POISON = 0xFF
"""Repeated, this byte is a NaN of every floating type."""

GUARD_BYTES = 512


def kind_of(dtype):
    name = np.dtype(dtype).name
    return next(kind for kind in ("bool", "integer", "float", "complex") if kind[:3] in name)


def small_integers(shape, dtype="float32", seed=0):
    """Values so small that float32 sums of millions of their products are exact in any order."""
    rng = np.random.default_rng(seed)
    low = 0 if dtype == "bool" or dtype.startswith("u") else -2
    values = rng.integers(low, 3, shape, np.int8)
    if kind_of(dtype) == "complex":
        values = values + np.complex64(1j) * rng.integers(low, 3, shape, np.int8)
    return np.asarray(values).astype(dtype)


def normal(shape, seed=0):
    """Values whose float32 sum depends on the order of its terms."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rounded(values, dtype):
    """Rounds once to `dtype`, or wraps to it."""
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype)


def poison(shape, dtype):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.full(nbytes, POISON, np.uint8).view(dtype).reshape(shape)


def dense_strides(shape, itemsize):
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def allocation(array):
    """The bytes of the whole allocation that `array` views, and where in them it starts."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start = array.ctypes.data - owner.ctypes.data if array.size else 0
    return owner.ravel("K").view(np.uint8), start


def assert_equal(actual, expected):
    """The same shape, dtype and values, where a NaN equals a NaN."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.name in HALVES:
        actual, expected = actual.astype("float32"), expected.astype("float32")
    if not np.array_equal(actual, expected):
        for part in (np.real, np.imag):
            np.testing.assert_array_equal(part(actual).ravel(), part(expected).ravel())


@dataclass(frozen=True)
class Layout:
    """A way to store an array. By default it is C-contiguous and aligned."""

    order: tuple[int, ...] = ()
    """The axes, outermost first."""
    steps: tuple[int, ...] = ()
    """The slice step of each axis. 0 broadcasts its first entry."""
    padding: tuple[int, ...] = ()
    """Unused entries at the end of each axis."""
    misalignment: int = 0
    """In elements."""

    def store(self, values, negative_strides=True):
        """A copy of `values` in this layout, with poison around it and in all its gaps."""
        rank, size = values.ndim, values.itemsize
        steps, padding = self.steps or (1,) * rank, self.padding or (0,) * rank
        strides, span, start = [0] * rank, size, GUARD_BYTES + self.misalignment * size
        for axis in reversed(self.order or range(rank)):
            step = steps[axis] if negative_strides else abs(steps[axis])
            extent = max(values.shape[axis], 1)
            strides[axis] = step * span
            start -= min(strides[axis], 0) * (extent - 1)
            span *= max(extent * abs(step), 1) + padding[axis]
        memory = np.full(span + 2 * GUARD_BYTES + self.misalignment * size, POISON, np.uint8)
        stored = np.ndarray(values.shape, values.dtype, memory, start, strides)
        distinct = (*(slice(None) if step else slice(1) for step in steps), ...)
        stored[distinct] = values[distinct]
        return stored
