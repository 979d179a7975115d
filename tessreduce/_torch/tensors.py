"""Questions about a tensor that may be fake, wrapped by a transform, or sharded."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from .._frameworks.torch import TORCH, is_memory
from .._layout import Layout


def empty(layout: Layout) -> Tensor:
    result: Tensor = TORCH.allocator(layout)()
    return result


def has_plain_memory(tensor: Tensor | None) -> bool:
    """Whether a backend may read `tensor` unseen by the dispatcher. True of an absent one."""
    return tensor is None or is_memory(tensor)


def is_sharded(tensor: Tensor | None) -> bool:
    if tensor is None or type(tensor) is Tensor:
        return False
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward mode is under way."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def layout_of(name: str, tensor: Tensor) -> Layout:
    """Its extents and strides are `torch.SymInt`s where shapes are dynamic."""
    return TORCH.layout(name, signature_of(name, tensor))


def signature_of(name: str, tensor: Tensor) -> tuple[object, ...]:
    """Like `TORCH.signature`, but needs no address."""
    TORCH.check_dense(name, tensor)
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, 0


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """`==` compares entries before lengths, which would make a compiler guard on them."""
    return len(a) == len(b) and a == b
