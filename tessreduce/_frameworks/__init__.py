"""The front end for each kind of array. It is imported only when such an array arrives."""

import importlib
from typing import Any

from .base import Framework
from .kinds import library_of

_BY_TYPE: dict[type, Framework] = {}


def framework_of(name: str, array: Any) -> Framework:
    """`name` is the argument that holds `array`."""
    if hasattr(array, "__torch_function__"):
        import torch

        # Dynamo must not see `_BY_TYPE`, as it would compile again whenever that grows.
        if torch.compiler.is_dynamo_compiling():
            from .torch import FRAMEWORK

            return FRAMEWORK
    try:
        return _BY_TYPE[type(array)]
    except KeyError:
        module = importlib.import_module(f".{library_of(name, array)}", __name__)
        return _BY_TYPE.setdefault(type(array), module.FRAMEWORK)
