"""A 4-D float32 tessellation whose gradient makes one atomic add for each element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bench import kernels
from bench.contenders.peers.tiled_ops import repeats_to_meet

_THREADS = 256


def with_atomics(
    op: Callable[..., torch.Tensor], x: torch.Tensor, src: torch.Tensor
) -> torch.Tensor:
    return op(x, _Tessellate.apply(src, repeats_to_meet(x, src)))


class _Tessellate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: torch.Tensor, repeats: list[int]) -> torch.Tensor:
        ctx.src_shape = src.shape
        return src.repeat(repeats)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        out = grad.new_zeros(ctx.src_shape)
        extents = map(np.uint32, (*grad.shape, *out.shape))
        blocks = math.ceil(grad.numel() / _THREADS)
        kernels.launch("atomic_backward", blocks, _THREADS, grad.contiguous(), out, *extents)
        return out, None
