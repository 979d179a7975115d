"""CycleGAN's ResNet generator: two halvings, nine residual blocks and two doublings."""

from functools import partial

import torch
from torch import Tensor, nn

from bench.models.operations import Operations


class Generator(nn.Module):
    """It has only PyTorch's own layers, as a model that is to be patched would."""

    def __init__(self, padding_mode: str, pixels: tuple[int, int], width: int = 64) -> None:
        super().__init__()
        self.pixels = pixels
        conv = partial(nn.Conv2d, padding_mode=padding_mode, bias=False)
        double = partial(nn.ConvTranspose2d, stride=2, padding=1, output_padding=1, bias=False)
        inner = partial(conv, 4 * width, 4 * width, 3, padding=1)
        self.encoder = nn.Sequential(
            _activated(conv(3, width, 7, padding=3)),
            *(_activated(conv(n, 2 * n, 3, stride=2, padding=1)) for n in (width, 2 * width)),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(_activated(inner()), inner(), nn.InstanceNorm2d(4 * width))
            for _ in range(9)
        )
        self.decoder = nn.Sequential(
            *(_activated(double(2 * n, n, 3)) for n in (2 * width, width)),
            conv(width, 3, 7, padding=3, bias=True),
            nn.Tanh(),
        )

    def example(self, batch: int) -> list[Tensor]:
        return [torch.randn(batch, 3, *self.pixels)]

    def forward(self, operations: Operations, x: Tensor) -> Tensor:
        x = self.encoder(x)
        for block in self.blocks:
            x = x + block(x)
        return self.decoder(x)


def _activated(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU(inplace=True))
