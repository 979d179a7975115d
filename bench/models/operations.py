"""The operations that a model leaves to its caller: stock PyTorch's, or ours."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Literal, NamedTuple

from torch import Tensor
from torch.nn import functional

import tessreduce
from bench.contenders.peers.tiled_ops import with_view

Compilation = Literal["whole", "blocks"] | None
"""It says what `torch.compile` is given: the whole model, each of its blocks, or nothing."""


class Operations(NamedTuple):
    multiply: Callable[[Tensor, Tensor], Tensor]
    add: Callable[[Tensor, Tensor], Tensor]
    affine: Callable[[Tensor, Tensor, Tensor], Tensor]
    modulate: Callable[[Tensor, Tensor], Tensor]
    """`multiply` with the source tiled along axis 1."""
    upsample: Callable[[Tensor], Tensor] = partial(functional.interpolate, scale_factor=2)
    setting: Callable[[], AbstractContextManager] = nullcontext
    """What the whole step runs in."""


STOCK = Operations(
    operator.mul,
    operator.add,
    lambda x, scale, shift: x * scale + shift,
    partial(with_view, operator.mul),
)
PATCHED = STOCK._replace(setting=tessreduce.patch_torch)
CONVERTED = Operations(
    tessreduce.multiply,
    tessreduce.add,
    tessreduce.affine,
    partial(tessreduce.multiply, tiled_axes=1),
    partial(tessreduce.repeat, repeats=2, axis=(2, 3)),
)
