"""`patch_torch`, and the handle that it returns."""

import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Self

from .ledger import Ledger
from .names import as_names
from .report import render


class Patch:
    """Some of PyTorch's operations run on our kernels until every `Patch` is undone.

    Print it for the calls that it has seen, and for why any of them stayed stock.
    """

    __module__ = "tessreduce"

    def __init__(self, *, exclude: str | Iterable[str] = ()) -> None:
        self._excluded, self._ledger = as_names(exclude), Ledger()
        self._undoing: ExitStack | None = None
        self.__enter__()

    @property
    def counts(self) -> dict[str, tuple[int, int]]:
        """For each operation's name, how many calls were ours and how many stayed stock."""
        return self._ledger.counts()

    def undo(self) -> None:
        """Does nothing the second time. A `with` statement puts the patch back."""
        undoing, self._undoing = self._undoing, None
        if undoing:
            undoing.close()

    def __enter__(self) -> Self:
        from . import installation

        if not self._undoing:
            self._undoing = ExitStack()
            installation.acquire(self._excluded)
            self._undoing.callback(installation.release, self._excluded)
            self._ledger.open()
            # A patch that nobody keeps stays in force, but its calls need not be counted.
            closing: Any = weakref.finalize(self, self._ledger.close)
            closing.atexit = False
            self._undoing.callback(closing)
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A patch belongs to its process, so an unpickled one has the counts and is undone."""
        return vars(self) | {"_undoing": None}

    def __repr__(self) -> str:
        return render(self._ledger)


def patch_torch(*, exclude: str | Iterable[str] = ()) -> Patch:
    """Sends PyTorch's large pads, resizes, repeats and convolutions' biases to our kernels.

    It holds for CUDA tensors in every thread, forward and backward, until the `Patch` is undone.
    Results are PyTorch's own, but for rounding. With no GPU it only counts the calls.

    Args:
        exclude: The operations to leave stock, of "pad", "interpolate", "adaptive_avg_pool",
            "conv_bias", "repeat", "tile" and "repeat_interleave".
    """
    return Patch(exclude=exclude)
