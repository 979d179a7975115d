"""The layers of `padding.json`, ours and in plain PyTorch: pads, upsampling and block scales."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Self

import torch.nn.functional as F
from torch import Tensor

import tessreduce
from bench.cases import Shape
from bench.inputs import channels_last
from bench.results import AUTO

_PYTORCH_MODES = {"wrap": "circular", "edge": "replicate"}


@dataclass(frozen=True)
class Resizing:
    """One of `pad`, `repeat` and `scale` is given, for the last axes of `x`."""

    name: str
    x: Shape
    pad: tuple[Shape, ...] = ()
    mode: str | tuple[str, ...] = "constant"
    repeat: Shape = ()
    scale: Shape = ()
    """The extents of a block that shares one scale."""
    channels_last: bool = False
    has_peers: bool = True
    """False where their contended atomic adds would stall the run."""

    @property
    def operands(self) -> tuple[Shape, ...]:
        scales = tuple(math.ceil(n / block) for n, block in zip(self.x, self.scale))
        return (self.x, scales) if self.scale else (self.x,)

    @property
    def result(self) -> Shape:
        shape = list(self.x)
        for axis, widths in enumerate(self.pad, -len(self.pad)):
            shape[axis] += sum(widths)
        for axis, count in enumerate(self.repeat, -len(self.repeat)):
            shape[axis] *= count
        return tuple(shape)

    def halved(self) -> Self:
        """Along the first axis that can be."""
        axis = next(index for index, extent in enumerate(self.x) if extent > 1)
        return replace(self, x=(*self.x[:axis], self.x[axis] // 2, *self.x[axis + 1 :]))

    def forms(self) -> dict[str, Callable[..., Tensor]]:
        return {AUTO: self.ours(), "torch": self.stock()}

    def tensors(self, make: Callable[[Shape], Tensor]) -> tuple[Tensor, ...]:
        """The operands, then the incoming gradient."""
        return tuple(self.laid_out(make(shape)) for shape in (*self.operands, self.result))

    def ours(self) -> Callable[..., Tensor]:
        widths = ((0, 0),) * (len(self.x) - len(self.pad)) + self.pad
        if self.scale:
            return lambda x, scales: tessreduce.multiply(x, scales, stretch=self.scale)
        if self.repeat:
            return lambda x: tessreduce.repeat(x, self.repeat, tuple(range(-len(self.repeat), 0)))
        return lambda x: tessreduce.pad(x, widths, self.mode)

    def stock(self) -> Callable[..., Tensor]:
        """As users write it."""
        return self._scaled if self.scale else self._repeated if self.repeat else self._padded

    def _padded(self, x: Tensor) -> Tensor:
        modes = (self.mode,) * len(self.pad) if isinstance(self.mode, str) else self.mode
        for mode, _ in groupby(modes):
            pairs = [pair if own == mode else (0, 0) for pair, own in zip(self.pad, modes)]
            x = F.pad(x, [n for pair in pairs[::-1] for n in pair], _PYTORCH_MODES.get(mode, mode))
        return x

    def _repeated(self, x: Tensor) -> Tensor:
        if len(self.repeat) == x.ndim - 2:
            return F.interpolate(x, scale_factor=self.repeat)
        return x.repeat_interleave(self.repeat[0], -len(self.repeat))

    def _scaled(self, x: Tensor, scales: Tensor) -> Tensor:
        (rows, columns), (height, width) = scales.shape, self.scale
        if x.shape == (rows * height, columns * width):
            return (x.view(rows, height, columns, width) * scales[:, None, :, None]).view(x.shape)
        whole = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)
        return x * whole[: x.shape[0], : x.shape[1]]

    def laid_out(self, tensor: Tensor) -> Tensor:
        """A view of a contiguous tensor's memory, in this layer's order."""
        return channels_last(tensor) if self.channels_last else tensor


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


RESIZINGS = {
    each["name"]: Resizing(**{key: _frozen(value) for key, value in each.items()})
    for each in json.loads((Path(__file__).parents[1] / "padding.json").read_text())
}
