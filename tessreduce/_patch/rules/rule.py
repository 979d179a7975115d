"""What the patch must know about an operation. A rule's methods take the stock call's arguments."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from tessreduce._core.errors import Declined
from tessreduce._frameworks.torch import compat

PLAIN = Tensor, torch.nn.Parameter
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
COMPLEX = torch.complex64, torch.complex128

Plan = tuple[Callable[[], Tensor], str]
"""It holds our form of a call, and the ATen operator that the stock one would run, if just one."""


class Rule:
    name: ClassVar[str]
    position: ClassVar[int] = 0
    """The place of the input tensor among the arguments."""
    is_unrepeatable: ClassVar[bool] = False
    """Whether stock's gradient uses atomic adds, so that deterministic mode needs ours."""

    worth: Callable[..., float | str]
    """It gives the call's size over the least that gains, or the reason why no size would.

    Every call pays for this, so it checks nothing, and may raise for arguments that are wrong.
    Under a tracer the ratio is symbolic, and nothing may guard on it.
    """

    plan: Callable[..., Plan]
    """It raises `Declined`, or for a call that stock refuses, `TypeError` or `ValueError`.

    So may our form of the call. The stock function then runs, and gives its own error.
    """

    def beats_inductor(self, *args: Any, **kwargs: Any) -> bool:
        """Return whether a compiled graph is faster with our operator, given a large call."""
        return False


def check_dtype(x: Tensor, dtypes: tuple[torch.dtype, ...] = FLOATS) -> None:
    if x.dtype not in dtypes:
        raise Declined("we leave this dtype to PyTorch")


def require(condition: Any) -> None:
    """Leave the call to PyTorch, which will most likely refuse it."""
    if not condition:
        raise ValueError


def autocast(x: Tensor, operator: str) -> Tensor:
    """Return `x` as autocast would give it to the operator. It only ever widens for these."""
    widens = x.dtype.itemsize == 2 and compat.is_autocast(operator, device := x.device.type)
    return x.float() if widens and torch.is_autocast_enabled(device) else x


def saving_input(x: Tensor) -> Tensor:
    """Save `x` where a stock call would, if hooks are watching, and return it.

    A checkpoint matches its two runs' tensors by their order, and a mode may leave one run stock.
    """
    if compat.has_saved_tensors_hooks() and compat.is_eager():
        _Save.apply(x)  # type: ignore[no-untyped-call]
    return x


class _Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.new_empty(0)
