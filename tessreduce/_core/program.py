"""What a backend makes of a problem: plain data, which it loads once and then only replays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any

Runner: TypeAlias = Callable[..., Any]
"""A loaded program. It takes the problem's operands, then `out` or None, and gives the results."""


class Gpu(NamedTuple):
    """The facts about a GPU that programs depend on."""

    name: str
    multiprocessors: int
    threads: int
    """The most that all of them hold at once."""
    bandwidth: float
    """The memory's peak, in bytes for each microsecond."""
    has_clusters: bool
    """Whether up to 16 blocks may share their memory."""


H200 = Gpu("NVIDIA H200", 132, 132 * 2048, 4.8e6, True)
"""What an `ArraySpec` is planned for."""


class Summary(NamedTuple):
    """A step as a row of the printed plan."""

    method: str
    detail: str
    bytes_moved: int


class Clear(NamedTuple):
    """A step that zeroes an array, for the outputs that a crop leaves without terms."""

    array: str
    nbytes: int

    def summary(self) -> Summary:
        return Summary("clear", "zeros for what is cropped away", self.nbytes)


class Program(NamedTuple):
    problem: Any
    """A `Problem` of a type that the backend takes."""
    steps: tuple[Any, ...]
    """Such as launches. Each backend has its own kinds, which give a `summary()` for `plan`."""
    scratch: Mapping[str, int]
    """The name and the size in bytes of each temporary that the steps pass on to each other."""

    def count_steps(self) -> int:
        """A step that is made of others says how many, as its `parts`."""
        return sum(getattr(step, "parts", 1) for step in self.steps)
