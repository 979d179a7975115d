"""Random inputs on the GPU, cut one after another from a buffer many times the size of L2."""

import math
from collections import defaultdict

import torch

from bench.cases import Case, Shape

DEVICE = "cuda"
DEVIATION = 0.5  # small enough that no float16 sum overflows
_CODE_DEVIATION = 16  # of int8 and float8 codes
_ALIGNMENT = 512  # that of torch's allocator
_SMALLEST_POOL = 2**31
_MOST_BIG_INPUTS = 3  # of one layer


class _Pool:
    """Hands out consecutive windows of one random buffer, and wraps around at its end."""

    def __init__(self) -> None:
        self._storage = torch.UntypedStorage(0)
        self._cursor = 0

    def take(self, nbytes: int, dtype: torch.dtype, at_once: int) -> torch.UntypedStorage:
        """Gives the next window, of a buffer with room for `at_once` of that size."""
        if at_once * nbytes > self._storage.nbytes():
            capacity = max(_SMALLEST_POOL, (at_once + 1) * nbytes)
            drawn, deviation = (
                (dtype, DEVIATION) if dtype.itemsize > 1 else (torch.half, _CODE_DEVIATION)
            )
            buffer = torch.empty(capacity // dtype.itemsize, dtype=drawn, device=DEVICE)
            buffer.normal_(0, deviation, generator=torch.Generator(DEVICE).manual_seed(0))
            self._storage = buffer.to(dtype).untyped_storage()
        start = self._cursor if self._cursor + nbytes <= self._storage.nbytes() else 0
        self._cursor = start + math.ceil(nbytes / _ALIGNMENT) * _ALIGNMENT
        return self._storage[start : start + nbytes]


_pools: defaultdict[str, _Pool] = defaultdict(_Pool)


def fresh_grad(case: Case) -> torch.Tensor:
    """A random tensor that shares no memory with the last few. It must not be written."""
    tensor = torch.empty(0, dtype=getattr(torch, case.dtype), device=DEVICE)
    window = _pools[case.dtype].take(case.span * tensor.itemsize, tensor.dtype, _MOST_BIG_INPUTS)
    return tensor.set_(window, case.start, case.grad, case.element_strides)


def fresh(shape: Shape, dtype: str) -> torch.Tensor:
    """The same for a contiguous tensor of any shape."""
    return fresh_grad(Case("", shape, shape, dtype))


def fresh_bytes(nbytes: int) -> tuple[torch.Tensor]:
    """The only argument of a read of `nbytes`, rounded up to whole vectors."""
    window = _pools["float32"].take(16 * math.ceil(nbytes / 16), torch.float32, at_once=1)
    return (torch.empty(0, device=DEVICE).set_(window),)


def release() -> None:
    """Frees the buffers, for a process that shares the GPU."""
    _pools.clear()


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a contiguous tensor's memory, with its shape and in that order."""
    samples, channels, *space = tensor.shape
    return tensor.view(samples, *space, channels).movedim(-1, 1)
