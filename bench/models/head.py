"""A segmentation head with the sizes of SegFormer-B2's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.models.operations import Operations

_CHANNELS = 64, 128, 320, 512
_STRIDES = 4, 8, 16, 32


class SegmentationHead(nn.Module):
    """Grows three maps to the size of a fourth, and then the logits to that of the labels.

    It has only PyTorch's own layers, as a model that is to be patched would, and gives its loss.
    """

    def __init__(self, pixels: int, width: int, classes: int) -> None:
        super().__init__()
        self.pixels, self.classes = pixels, classes
        self.projections = nn.ModuleList(nn.Conv2d(n, width, 1) for n in _CHANNELS)
        self.classifier = nn.Sequential(
            nn.Conv2d(len(_CHANNELS) * width, width, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, classes, 1),
        )

    def example(self, batch: int) -> list[Tensor]:
        """Random inputs: the labels, then a backbone's maps, the largest first."""
        sizes = [self.pixels // stride for stride in _STRIDES]
        maps = [torch.randn(batch, n, size, size) for n, size in zip(_CHANNELS, sizes)]
        return [torch.randint(self.classes, (batch, self.pixels, self.pixels)), *maps]

    def forward(self, operations: Operations, labels: Tensor, *maps: Tensor) -> Tensor:
        largest, *others = [project(each) for project, each in zip(self.projections, maps)]
        features = torch.cat([largest, *[_grown(each, largest) for each in others]], 1)
        return functional.cross_entropy(_grown(self.classifier(features), labels), labels)


def _grown(x: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(x, like.shape[-2:], mode="bilinear")
