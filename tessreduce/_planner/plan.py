"""The planner's result, and how it prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Protocol

from .._problem import Fold
from .gpu import Gpu
from .modes import Mode, einsum_of, fold_axes, modes_of


class Summary(NamedTuple):
    """A step as a row of the printed plan."""

    method: str
    detail: str
    bytes_moved: int


class Step(Protocol):
    """One piece of work. Each backend has its own kinds."""

    def summary(self) -> Summary: ...


@dataclass(frozen=True)
class Clear:
    """A step that zeroes `out` first, for the outputs that a crop leaves without terms."""

    nbytes: int

    def summary(self) -> Summary:
        return Summary("clear", "zeros for what is cropped away", self.nbytes)


@dataclass(frozen=True, repr=False)
class Plan:
    """How `backward` runs one problem. Print it for its modes, steps and bytes moved.

    Programs may rely on `backend` and on the keys of `reasons`. All else is for people.
    """

    __module__ = "tessreduce"

    backend: str
    """"cutensor", "kernel" or "array-api"."""
    _reasons: tuple[tuple[str, str], ...]
    _problem: Fold
    _steps: tuple[Step, ...]
    _gpu: Gpu

    @property
    def reasons(self) -> Mapping[str, str]:
        """For each backend that was passed over, why."""
        return MappingProxyType(dict(self._reasons))

    @property
    def einsum(self) -> str:
        """The sum over merged modes, in the order of `grad`'s memory."""
        return einsum_of(self._modes())

    def __repr__(self) -> str:
        return f"<Plan {self.einsum} on {self.backend}>"

    def __str__(self) -> str:
        grad, out = self._problem.grad, self._problem.out
        where = self._gpu.name if grad.on_cuda else grad.device
        modes = [(m.letter, f"{m.extent:,}", f"{m.stride:,}", m.role) for m in self._modes()]
        summaries = [step.summary() for step in self._steps]
        steps = [(s.method, f"{s.bytes_moved:,}", s.detail) for s in summaries]
        return "\n".join(
            [
                f"{grad.dtype} {grad.shape} -> {out.dtype} {out.shape} on {where}",
                f"einsum   {self.einsum}",
                f"backend  {self.backend}",
                *(f"  not {name}: {reason}" for name, reason in self._reasons),
                *_table(("mode", "extent", "stride", "role"), modes),
                *_table(("step", "bytes moved", "how"), steps),
            ]
        )

    def _modes(self) -> tuple[Mode, ...]:
        return modes_of(fold_axes(self._problem)) if self._problem.out.size else ()


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Text in the first and last columns, numbers between them."""
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    lines = [""]
    for first, *numbers, last in (header, *rows):
        aligned = map(str.rjust, numbers, widths[1:])
        lines.append("  ".join([first.ljust(widths[0]), *aligned, last]))
    return lines
