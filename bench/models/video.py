"""A video autoencoder's decoder, in which no frame depends on a later one."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.models.operations import Operations

_LATENT_CHANNELS = 16


class VideoDecoder(nn.Module):
    """Has a residual block for each of `channels`, and doubles the video between them.

    It has only PyTorch's own layers, as a model that is to be patched would.
    """

    def __init__(self, latent_shape: tuple[int, int, int], channels: Sequence[int]) -> None:
        super().__init__()
        self.latent_shape = latent_shape
        layers = [_causal_conv(_LATENT_CHANNELS, channels[0]), _Residual(channels[0], channels[0])]
        for inputs, outputs in pairwise(channels):
            layers += _Doubling(), _causal_conv(inputs, inputs), _Residual(inputs, outputs)
        self.layers = nn.Sequential(*layers, _preactivated_conv(channels[-1], 3))

    def example(self, batch: int) -> list[Tensor]:
        return [torch.randn(batch, _LATENT_CHANNELS, *self.latent_shape)]

    def forward(self, operations: Operations, latents: Tensor) -> Tensor:
        return self.layers(latents)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*(_preactivated_conv(n, outputs) for n in (inputs, outputs)))
        self.skip = nn.Identity() if inputs == outputs else nn.Conv3d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.branch(x)


class _Doubling(nn.Module):
    """The first frame stays single."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, scale_factor=2)[:, :, 1:]


def _preactivated_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), _causal_conv(inputs, outputs))


def _causal_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.ReplicationPad3d((1, 1, 1, 1, 2, 0)), nn.Conv3d(inputs, outputs, 3))
