"""StyleGAN2's synthesis network: two modulated convolutions and an RGB skip at each resolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.models.operations import Operations

LATENT = 512


class Synthesis(nn.Module):
    """Starts at `size` pixels, and doubles that for each further entry of `channels`.

    A style scales the activations, or with `scales_weights` each sample's copy of the weights.
    """

    def __init__(self, size: int, channels: Sequence[int], scales_weights: bool = False) -> None:
        super().__init__()
        self.sizes = [size * 2**level for level in range(len(channels))]
        self.constant = nn.Parameter(torch.randn(1, channels[0], size, size))
        pairs = zip((channels[0], *channels), channels)
        self.blocks = nn.ModuleList(_Block(*pair, scales_weights) for pair in pairs)
        self.noise_strengths = nn.Parameter(torch.full((len(channels),), 0.1))

    def example(self, batch: int) -> list[Tensor]:
        """Random inputs: the latents, then the noise for each resolution."""
        return [torch.randn(batch, LATENT), *(torch.randn(batch, 1, n, n) for n in self.sizes)]

    def forward(self, operations: Operations, latents: Tensor, *noises: Tensor) -> Tensor:
        x, image = self.constant.expand(len(latents), -1, -1, -1), None
        for block, noise, strength in zip(self.blocks, noises, self.noise_strengths, strict=True):
            if image is not None:
                x, image = operations.upsample(x), operations.upsample(image)
            x, rgb = block(operations, x, latents, noise * strength)
            image = rgb if image is None else image + rgb
        return image


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, scales_weights: bool) -> None:
        super().__init__()
        layer = _ScalingWeights if scales_weights else _ScalingActivations
        self.convs = nn.ModuleList(layer(n, outputs, 3) for n in (inputs, outputs))
        self.to_rgb = layer(outputs, 3, 1)

    def forward(
        self, operations: Operations, x: Tensor, latents: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        for conv in self.convs:
            x = functional.leaky_relu(conv(operations, x, latents, noise), 0.2)
        return x, self.to_rgb(operations, x, latents)


class _Modulated(nn.Module):
    """A styled convolution and a bias. Given noise, it demodulates and adds that too."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.style = nn.Linear(LATENT, inputs)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size) / (size * inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(1, outputs, 1, 1))
        self.padding = size // 2

    def forward(
        self, operations: Operations, x: Tensor, latents: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        styles = self.style(latents) + 1
        return operations.add(self.convolve(operations, x, styles, noise), self.bias)


class _ScalingActivations(_Modulated):
    def convolve(
        self, operations: Operations, x: Tensor, styles: Tensor, noise: Tensor | None
    ) -> Tensor:
        x = operations.multiply(x, styles[..., None, None])
        x = functional.conv2d(x, self.weight, padding=self.padding)
        if noise is None:
            return x
        variances = functional.linear(styles.square(), self.weight.square().sum((2, 3)))
        return operations.affine(x, (variances + 1e-8).rsqrt()[..., None, None], noise)


class _ScalingWeights(_Modulated):
    def convolve(
        self, operations: Operations, x: Tensor, styles: Tensor, noise: Tensor | None
    ) -> Tensor:
        batch, _, *pixels = x.shape
        weight = operations.modulate(self.weight.flatten(0, 1), styles[..., None, None])
        weight = weight.view(-1, *self.weight.shape[1:])
        if noise is not None:
            weight = weight * (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).rsqrt()
        x = functional.conv2d(x.reshape(1, -1, *pixels), weight, padding=self.padding, groups=batch)
        x = x.view(batch, -1, *pixels)
        return x if noise is None else operations.add(x, noise)
