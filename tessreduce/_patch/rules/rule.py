"""What the patch must know about an operation. A rule's methods take the stock call's arguments."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tessreduce._core.errors import Declined
from tessreduce._frameworks.torch import compat

FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
COMPLEX = torch.complex64, torch.complex128


class Call(NamedTuple):
    """It is our form of a stock call, which has not run yet."""

    run: Callable[[], Tensor]
    operator: str
    """The ATen operator that the stock call would run. It is empty if there are several."""
    beats_inductor: bool = False


class Rule:
    name: ClassVar[str]
    position: ClassVar[int] = 0
    """The place of the input tensor among the arguments."""
    is_unrepeatable: ClassVar[bool] = False
    """Whether stock's gradient uses atomic adds, so that deterministic mode needs ours."""

    worth: Callable[..., Any]
    """It gives the call's size over the least that gains, or the reason why no size would.

    Every call pays for this, so it checks nothing. It may raise for arguments that are wrong.
    """

    plan: Callable[..., Call]
    """It raises `Declined`, or for any call that stock refuses, `TypeError` or `ValueError`.

    The call's `run` may raise those two as well. The stock function then gives its own error.
    """

    def in_graph(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Dynamo traces this in the place of the call."""
        return stock(*args, **kwargs)


def check_dtype(x: Tensor, dtypes: tuple[torch.dtype, ...] = FLOATS) -> None:
    if x.dtype not in dtypes:
        raise Declined("we leave this dtype to PyTorch")


def require(condition: Any) -> None:
    """Leave the call to PyTorch, which will most likely refuse it."""
    if not condition:
        raise ValueError


def autocast(x: Tensor, operator: str) -> Tensor:
    """Return `x` as autocast would give it to the operator. It only ever widens for these."""
    if x.dtype.itemsize == 2 and torch.is_autocast_enabled(device := x.device.type):
        return x.float() if compat.is_autocast(operator, device) else x
    return x
