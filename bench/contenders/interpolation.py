"""The layers of `resize.json`: ours, PyTorch's, JAX's, and products with dense matrices."""

import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

import tessreduce
from bench.cases import Shape
from bench.inputs import channels_last
from bench.results import AUTO, Declined

_PREFIXES = {"linear": ("", "bi", "tri"), "cubic": ("", "bi")}


@dataclass(frozen=True)
class Interpolation:
    """It resizes all the axes of `x` after the first two."""

    name: str
    x: Shape
    size: Shape
    mode: str
    align_corners: bool = False
    antialias: bool = False
    channels_last: bool = False

    @property
    def operands(self) -> tuple[Shape, ...]:
        return (self.x,)

    @property
    def result(self) -> Shape:
        return *self.x[:2], *self.size

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("mode", "align_corners", "antialias")}

    def halved(self) -> Self:
        """Along the first axis that can be."""
        axis = next(index for index, extent in enumerate(self.x) if extent > 1)
        x, size = [*self.x], [0, 0, *self.size]
        x[axis], size[axis] = x[axis] // 2, size[axis] // 2
        return replace(self, x=(*x,), size=(*size[2:],))

    def tenfold(self) -> Self:
        return replace(self, x=(10 * self.x[0], *self.x[1:]))

    def forms(self) -> dict[str, Callable[..., Tensor]]:
        return {AUTO: self.ours(), "torch": self.stock()}

    def tensors(self, make: Callable[[Shape], Tensor]) -> tuple[Tensor, ...]:
        """The operand, then the incoming gradient."""
        tensors = map(make, (self.x, self.result))
        return tuple(map(channels_last, tensors) if self.channels_last else tensors)

    def ours(self) -> Callable[..., Any]:
        return partial(tessreduce.interpolate, size=self.size, **self.options)

    def stock(self) -> Callable[..., Tensor]:
        if self.mode not in _PREFIXES:
            return lambda x: F.interpolate(x, self.size, mode=self.mode)
        options = self.options | {"mode": _PREFIXES[self.mode][len(self.size) - 1] + self.mode}
        return lambda x: F.interpolate(x, self.size, **options)

    def as_stored(self, shape: Shape) -> Shape:
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape

    @property
    def is_the_same_in_jax(self) -> bool:
        """JAX has no corners, another cubic and another nearest, which cost it no less or more."""
        return not self.align_corners and (self.mode == "linear" or self.antialias)

    def step_in_jax(self, is_ours: bool = False) -> Callable[[Any, Any], tuple[Any, Any]]:
        """It takes arrays of the shapes `as_stored`, and gives the result and the gradient."""
        if self.mode == "area":
            raise Declined("JAX has no area mode")
        first, shape = 2 - self.channels_last, self.as_stored(self.result)

        def step(x: Any, grad: Any) -> tuple[Any, Any]:
            import jax

            ours = partial(self.ours(), axes=range(first, first + len(self.size)))
            own = partial(jax.image.resize, shape=shape, method=self.mode, antialias=self.antialias)
            y, transpose = jax.vjp(ours if is_ours else own, x)
            return y, *transpose(grad)

        return step

    def dense(self, dtype: torch.dtype, device: str) -> Callable[..., Tensor]:
        """One `matmul` for each axis, with PyTorch's weights. Channels stay where they are."""
        matrices = [self._matrix(n, m, device).to(dtype) for n, m in zip(self.x[2:], self.size)]

        def resize(x: Tensor) -> Tensor:
            y = x.movedim(1, -1) if self.channels_last else x
            steps = [*enumerate(matrices, 2 - self.channels_last)]
            grows = self.size[-1] > self.x[-1]
            for axis, matrix in steps[::-1] if grows else steps:
                if axis == y.ndim - 1:
                    y = y @ matrix
                else:
                    y = (matrix.T @ y.flatten(axis + 1)).unflatten(-1, y.shape[axis + 1 :])
            return y.movedim(-1, 1) if self.channels_last else y

        return resize

    def _matrix(self, n: int, m: int, device: str) -> Tensor:
        """Returns the resized rows of an identity. Only images have every mode."""
        basis = torch.eye(n, dtype=torch.float64, device=device)[None, :, None]
        return replace(self, size=(1, m)).stock()(basis)[0, :, 0]


INTERPOLATIONS = {
    each["name"]: Interpolation(**each | {"x": (*each["x"],), "size": (*each["size"],)})
    for each in json.loads((Path(__file__).parents[1] / "resize.json").read_text())
}


def drawn_interpolations(count: int, seed: int) -> list[Interpolation]:
    """Layers like those of real models, of 16 to 128 million elements on their larger side."""
    rng, layers = random.Random(seed), []
    for index in range(count):
        rank = rng.choice([1, 2, 2, 2, 2, 2, 3])
        mode = rng.choice(["linear"] * 6 + ["nearest", "area"] + ["cubic"] * 2 * (rank == 2))
        ratio = rng.choice([2, 2, 2, 4, 4, 8, rng.uniform(1.1, 6)][: 5 if rank == 3 else None])
        longest, unit = (48_000, 1024, 192)[rank - 1], rng.choice([1, 8, 32, 32])
        big = [rng.randint(longest // 8, longest) // unit * unit + unit for _ in range(rank)]
        small = [math.ceil(extent / ratio) for extent in big]
        shrinks, is_filter = mode == "area" or rng.random() < 0.2, mode in _PREFIXES
        planes = max(2 ** rng.randint(24, 27) // math.prod(big), 1)
        channels = rng.choice([n for n in (1, 3, 19, 32, 64, 256) if n <= planes][-4:])
        x, size = (big, small) if shrinks else (small, big)
        options = {
            "align_corners": is_filter and not shrinks and rng.random() < 0.3,
            "antialias": is_filter and shrinks and rank == 2 and rng.random() < 0.7,
            "channels_last": rank > 1 and rng.random() < 0.3,
        }
        shape = planes // channels, channels, *x
        layers.append(Interpolation(f"drawn-{index}", shape, (*size,), mode, **options))
    return layers
