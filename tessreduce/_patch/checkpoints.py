"""Makes a checkpoint's recomputation take the operations that its forward pass took.

Our calls save other tensors than stock's, and `torch.utils.checkpoint` requires both runs to save
the same. So a patch that starts or ends between them must not count.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tessreduce._frameworks.torch import compat

from . import state

_, _ATTRIBUTE = compat.RECOMPUTATION


@dataclass(frozen=True)
class Recomputation:
    """This descriptor stands in the place of the function that a checkpoint's frame recomputes."""

    acquire: Callable[[], None]
    release: Callable[[], None]

    def __set__(self, frame: Any, recompute: Callable[..., Any]) -> None:
        """The frame keeps the result after the patch, and with it this descriptor, has gone."""
        vars(frame)[_ATTRIBUTE] = _Repeat(recompute, state.names_taken(), self)

    def __get__(self, frame: Any, owner: type) -> Any:
        if frame is None:
            return self
        recompute = vars(frame)[_ATTRIBUTE]
        is_from_before = type(recompute) is not _Repeat
        return _Repeat(recompute, frozenset(), self) if is_from_before else recompute


@dataclass(frozen=True)
class _Repeat:
    recompute: Callable[..., Any]
    names: frozenset[str]
    hold: Recomputation

    def __call__(self, *arguments: Any) -> Any:
        with state.taking_in_this_thread(self.names), ExitStack() as held:
            self.hold.acquire()
            held.callback(self.hold.release)
            return self.recompute(*arguments)
