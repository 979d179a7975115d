"""Tiling, padding, resizing and their gradients: at memory speed, the same bits every time."""

from ._api import (
    add,
    affine,
    backward,
    forward,
    interpolate,
    interpolate_backward,
    multiply,
    pad,
    plan,
    repeat,
    tile,
)
from ._core.errors import BackendError
from ._core.spec import ArraySpec
from ._ops.tessellate.plan import Plan
from ._patch.handle import Patch, patch_torch

__version__ = "0.3.0"

__all__ = [
    "ArraySpec",
    "BackendError",
    "Patch",
    "Plan",
    "__version__",
    "add",
    "affine",
    "backward",
    "forward",
    "interpolate",
    "interpolate_backward",
    "multiply",
    "pad",
    "patch_torch",
    "plan",
    "repeat",
    "tile",
]
