"""The floor: a streaming read, in 16-byte loads, of as many bytes as a problem must move."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from bench import kernels
from bench.inputs import DEVICE


@dataclass(frozen=True)
class Read:
    """One launch setting of the read."""

    threads: int
    loads: int  # in flight for each thread
    blocks_per_sm: int | None = None  # None: enough blocks that no thread loops

    def __call__(self, data: torch.Tensor) -> None:
        vectors = data.nbytes // 16
        blocks = math.ceil(vectors / (self.threads * self.loads))
        if self.blocks_per_sm:
            blocks = min(blocks, self.blocks_per_sm * _sm_count())
        name = f"stream_read_{self.loads}"
        kernels.launch(name, blocks, self.threads, data, np.uint64(vectors), _sink())


READS = (
    Read(threads=128, loads=1),
    Read(threads=256, loads=2),
    Read(threads=256, loads=4),
    Read(threads=256, loads=8),
    Read(threads=512, loads=4, blocks_per_sm=4),
    Read(threads=512, loads=8, blocks_per_sm=2),
)


def flush_l2() -> None:
    """Fills L2 with clean lines that no timed call reads."""
    Read(threads=256, loads=4)(_ballast())


@cache
def _ballast() -> torch.Tensor:
    l2_bytes = torch.cuda.get_device_properties(DEVICE).L2_cache_size
    return torch.zeros(4 * l2_bytes, dtype=torch.uint8, device=DEVICE)


@cache
def _sink() -> torch.Tensor:
    return torch.empty(1, dtype=torch.int32, device=DEVICE)


@cache
def _sm_count() -> int:
    return torch.cuda.get_device_properties(DEVICE).multi_processor_count
