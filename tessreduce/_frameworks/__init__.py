"""Finds the framework that an array belongs to, importing only those already in use."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import Framework

_ARRAY_CLASSES = {"torch": "Tensor", "torch.fx": "Proxy", "cupy": "ndarray", "jax": "Array"}
"""By the modules that hold them. Our module for a library has the library's name."""

_BY_TYPE: dict[type, "Framework"] = {}


def framework_of(name: str, array: Any) -> "Framework":
    """`name` is the argument that holds `array`."""
    if hasattr(array, "__torch_function__"):
        import torch

        # Dynamo must not see `_BY_TYPE` or `sys.modules`: it would guard on them as they grow.
        if torch.compiler.is_dynamo_compiling():
            from .torch import FRAMEWORK

            return FRAMEWORK
    try:
        return _BY_TYPE[type(array)]
    except KeyError:
        framework = _BY_TYPE[type(array)] = _identify(name, array)
        return framework


def _identify(name: str, array: Any) -> "Framework":
    from .numpy import FRAMEWORK, HOST_TYPES

    if stands_for_jax_array(array):
        return framework_named("jax")
    if isinstance(array, HOST_TYPES):  # early, as Dynamo can fail on a growing `sys.modules`
        return FRAMEWORK
    for module, array_class in _ARRAY_CLASSES.items():
        if isinstance(array, getattr(sys.modules.get(module), array_class, ())):
            return framework_named(module.partition(".")[0])
    raise not_an_array(name, array)


def framework_named(library: str) -> "Framework":
    found: Framework = importlib.import_module(f".{library}", __name__).FRAMEWORK
    return found


def is_jax_array(value: Any) -> bool:
    jax_array = getattr(sys.modules.get("jax"), "Array", ())
    return isinstance(value, jax_array) or stands_for_jax_array(value)


def stands_for_jax_array(value: Any) -> bool:
    """As Flax's variables and JAX's symbolic dimensions do."""
    return callable(getattr(type(value), "__jax_array__", None))


def not_an_array(name: str, value: Any) -> TypeError:
    return TypeError(
        f"{name} is a {type(value).__name__}; pass a NumPy, CuPy, PyTorch or JAX array, "
        "or a nested list of numbers"
    )
