"""Finds the framework that an array belongs to, importing only those already in use."""

import sys
from typing import Any

from .base import Framework

_BY_TYPE: dict[type, Framework] = {}


def framework_of(name: str, array: Any) -> Framework:
    """`name` is the argument that holds `array`."""
    if hasattr(array, "__torch_function__"):
        import torch

        # Dynamo must not see `_BY_TYPE` or `sys.modules`: it would guard on them as they grow.
        if torch.compiler.is_dynamo_compiling():
            from .torch import TORCH

            return TORCH
    try:
        return _BY_TYPE[type(array)]
    except KeyError:
        framework = _BY_TYPE[type(array)] = _identify(name, array)
        return framework


def check_same_kind(name: str, array: Any, first: str, framework: Framework) -> None:
    other = framework_of(name, array)
    if other is not framework:
        raise TypeError(
            f"{name} is a {other.name} array but {first} is a {framework.name} array; "
            "convert them to one kind"
        )


def _identify(name: str, array: Any) -> Framework:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        from .torch import TORCH

        return TORCH
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        from .cupy import CUPY

        return CUPY
    if (jax := sys.modules.get("jax")) and isinstance(array, jax.Array):
        from .jax import JAX

        return JAX
    from .numpy import HOST_TYPES, NUMPY

    if isinstance(array, HOST_TYPES):
        return NUMPY
    raise TypeError(
        f"{name} is a {type(array).__name__}; pass a NumPy, CuPy, PyTorch or JAX array, "
        "or a nested list of numbers"
    )
