"""Tells which library an array belongs to, and imports none of them."""

import sys
from typing import Any

import numpy as np

NAMES = {"numpy": "NumPy", "cupy": "CuPy", "torch": "PyTorch", "jax": "JAX"}

_HOST_TYPES = np.ndarray, np.generic, list, tuple, int, float, complex


def library_of(name: str, array: Any) -> str:
    """`name` is the argument's. Dynamo can fail on `sys.modules`, so that is consulted last."""
    if hasattr(type(array), "__torch_function__"):
        return "torch"
    if isinstance(array, _HOST_TYPES) and not stands_for_jax_array(array):
        return "numpy"
    if is_jax_array(array):
        return "jax"
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return "cupy"
    raise not_an_array(name, array)


def is_jax_array(value: Any) -> bool:
    jax_array = getattr(sys.modules.get("jax"), "Array", ())
    return isinstance(value, jax_array) or stands_for_jax_array(value)


def stands_for_jax_array(value: Any) -> bool:
    """Flax's variables and JAX's symbolic dimensions do."""
    return callable(getattr(type(value), "__jax_array__", None))


def as_ndarray(name: str, array: Any) -> Any:
    if type(array) is np.ndarray:
        return array
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; pass {name}.filled(0) or {name}.data")
    try:
        return np.asarray(array)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular; give its rows one length") from error
    except (TypeError, RuntimeError):
        raise TypeError(
            f"{name} holds arrays that NumPy can't read; pass them stacked by their own library"
        ) from None


def not_an_array(name: str, value: Any) -> TypeError:
    kinds = "a NumPy, CuPy, PyTorch or JAX array, or a nested list of numbers"
    return TypeError(f"{name} is a {type(value).__name__}; pass {kinds}")
