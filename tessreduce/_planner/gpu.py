"""The facts about a GPU that plans depend on."""

from typing import NamedTuple


class Gpu(NamedTuple):
    name: str
    multiprocessors: int
    threads_per_multiprocessor: int
    clock: float
    """In cycles for each microsecond."""
    bandwidth: float
    """The memory's peak, in bytes for each microsecond."""
    has_clusters: bool
    """Whether 8 blocks of any size may share their memory."""


DEFAULT_GPU = Gpu("NVIDIA H200", 132, 2048, 1980.0, 4.8e6, True)
"""What an `ArraySpec` is planned for."""
