"""Rounds float64 to a half type once, in libraries that would go by way of float32."""

from .._frameworks.base import Array

_DROPPED_BITS = 2**40 - 1
"""Leaves 13 significant bits: two more than float16 has, and few enough for float32 to hold
exactly even where bfloat16 is subnormal."""


def round_to_odd(bits: Array) -> Array:
    """Shortens float64 values, viewed as int64, and sets the last bit of those that were inexact.

    They then pass through float32 unchanged, and round to the half that the originals are nearest.
    """
    return (bits | ((bits & _DROPPED_BITS) + _DROPPED_BITS)) & ~_DROPPED_BITS
