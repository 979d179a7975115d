"""The gradient of tiling, at memory speed and with the same bits every time."""

from ._api import add, backward, forward, multiply, plan
from ._errors import BackendError
from ._planner.plan import Plan
from ._spec import ArraySpec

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
