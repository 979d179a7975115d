"""The gradient of tiling, at memory speed and with the same bits every time."""

from ._api import add, backward, forward, multiply, plan
from ._core.errors import BackendError
from ._core.spec import ArraySpec
from ._plan import Plan

__version__ = "0.1.0"

__all__ = [
    "ArraySpec",
    "BackendError",
    "Plan",
    "__version__",
    "add",
    "backward",
    "forward",
    "multiply",
    "plan",
]
