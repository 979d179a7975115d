"""A small StyleGAN2-like generator, whose tiled products and sums are supplied by the caller."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

LATENT = 512


class Tiling(NamedTuple):
    multiply: Callable[[Tensor, Tensor], Tensor]
    add: Callable[[Tensor, Tensor], Tensor]


class Generator(nn.Module):
    """Starts at 4 x 4 pixels, and doubles that for each further entry of `channels`."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.mapping = nn.Sequential(
            *(m for _ in range(2) for m in (nn.Linear(LATENT, LATENT), nn.LeakyReLU(0.2)))
        )
        self.constant = nn.Parameter(torch.randn(1, channels[0], 4, 4))
        self.blocks = nn.ModuleList(map(_Block, (channels[0], *channels), channels))
        self.noise_strengths = nn.Parameter(torch.full((len(channels),), 0.1))

    def forward(self, latents: Tensor, noises: Sequence[Tensor], tiling: Tiling) -> Tensor:
        """`noises` holds a (batch, 1, size, size) tensor for each resolution."""
        styles = self.mapping(latents)
        x = self.constant.expand(len(latents), -1, -1, -1)
        image = None
        for block, noise, strength in zip(self.blocks, noises, self.noise_strengths, strict=True):
            if image is not None:
                x, image = _upsample(x), _upsample(image)
            x, rgb = block(x, styles, noise * strength, tiling)
            image = rgb if image is None else image + rgb
        return image


def _upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(_Modulated(n, outputs, 3) for n in (inputs, outputs))
        self.to_rgb = _Modulated(outputs, 3, 1, demodulate=False)

    def forward(
        self, x: Tensor, styles: Tensor, noise: Tensor, tiling: Tiling
    ) -> tuple[Tensor, Tensor]:
        for conv in self.convs:
            x = functional.leaky_relu(tiling.add(conv(x, styles, tiling), noise), 0.2)
        return x, self.to_rgb(x, styles, tiling)


class _Modulated(nn.Module):
    """A convolution whose shared weights each sample's style scales, then a bias."""

    def __init__(self, inputs: int, outputs: int, size: int, demodulate: bool = True) -> None:
        super().__init__()
        self.demodulate = demodulate
        self.affine = nn.Linear(LATENT, inputs)
        self.weight = nn.Parameter(torch.randn(outputs * inputs, size, size) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(1, outputs, 1, 1))

    def forward(self, x: Tensor, styles: Tensor, tiling: Tiling) -> Tensor:
        batch, inputs, height, width = x.shape
        size = self.weight.shape[-1]
        scales = (self.affine(styles) + 1).view(batch, inputs, 1, 1)
        weight = tiling.multiply(self.weight, scales).view(-1, inputs, size, size)
        if self.demodulate:
            weight = weight * (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).rsqrt()
        samples = x.reshape(1, batch * inputs, height, width)
        y = functional.conv2d(samples, weight, padding=size // 2, groups=batch)
        return tiling.add(y.view(batch, -1, height, width), self.bias)
