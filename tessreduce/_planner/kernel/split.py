"""How the terms of an output are shared among blocks, where one block each would be too few."""

from typing import NamedTuple

from ..gpu import Gpu
from ..modes import ceil_div
from .task import Task

MOST_TERMS_PER_THREAD = 1024
"""Keeps the error of a float32 running sum near 3e-7."""

_MOST_PARTS = 65535
"""CUDA's limit on a grid's second axis."""

_MOST_IN_A_CLUSTER = 8
"""CUDA's portable limit. An H200 allows 16, which is no faster."""

_SHARES = (1 / 8, 1 / 4, 1 / 2)
"""Of the GPU's threads, for a split to fill. Registers allow about half of them, and a part-full
second wave costs more than an emptier first."""

_CLUSTER_SHARES = (1 / 8, 1 / 4, 7 / 16)
"""Clusters of more than two leave gaps: with half the threads they take up to 1.4 times as long."""

_MOST_MICROSECONDS_IN_CLUSTERS = 20
"""Of reading. Past that, their uneven spread over the GPU costs more than a second launch."""


class Split(NamedTuple):
    """So many blocks share each output. Unless they are a cluster, another launch must finish."""

    blocks: int = 1
    clustered: bool = False

    @property
    def parts(self) -> int:
        """How many arrays of sums they write."""
        return 1 if self.clustered else self.blocks

    def inbox_sums(self, outputs: int) -> int:
        """The room that `_kernels/cluster.cuh` takes in shared memory, for a block's outputs."""
        return outputs * ((self.blocks - 1) | 1) * self.clustered

    def cluster_struct(self, inbox: int) -> tuple[int, int]:
        return self.blocks // self.parts - 1, inbox

    def __str__(self) -> str:
        return f"in clusters of {self.blocks}" if self.clustered else f"in {self.blocks:,} parts"


WHOLE = Split()


class Unsplit(NamedTuple):
    """A launch in which no two blocks share an output."""

    task: Task
    threads: int
    """In all of its blocks."""
    sweeps: int
    """Of each thread."""
    sweep_length: int

    def splits(self, gpu: Gpu, in_parts: bool) -> list[Split]:
        """Those that leave partial sums, or those that don't. All keep a thread's sum short."""
        least = min(ceil_div(self.sweeps * self.sweep_length, MOST_TERMS_PER_THREAD), _MOST_PARTS)
        if in_parts:
            counts = {self._filling(gpu, share) for share in _SHARES} | {least}
        else:
            counts = {1} | self._cluster_sizes(gpu)
        return [
            Split(count, clustered=count > 1 and not in_parts)
            for count in sorted(counts)
            if count >= max(least, 1 + in_parts)
        ]

    def _cluster_sizes(self, gpu: Gpu) -> set[int]:
        task = self.task
        is_brief = task.bytes_read <= _MOST_MICROSECONDS_IN_CLUSTERS * gpu.bandwidth
        if not (gpu.has_clusters and is_brief) or task.leads or task.is_long:
            return set()
        sizes = {self._filling(gpu, share, _MOST_IN_A_CLUSTER) for share in _CLUSTER_SHARES}
        return sizes | {self._filling(gpu, _SHARES[-1], most=2)}

    def _filling(self, gpu: Gpu, share: float, most: int = _MOST_PARTS) -> int:
        """How many blocks for each output take that share of the GPU's threads."""
        threads = int(gpu.multiprocessors * gpu.threads_per_multiprocessor * share)
        return evenly(self.sweeps, min(max(threads // self.threads, 1), most))


def evenly(items: int, workers: int) -> int:
    """The fewest workers that finish as soon as `workers` would."""
    return ceil_div(items, ceil_div(items, workers))
