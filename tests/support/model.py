"""A small PyTorch model. `data/0.1.0-layers.pt2` was exported from it, so it must not change."""

import torch

import tessreduce

from .operations import Definition
from .tensors import random


def model(library, weight, style, bias):
    """All four functions, with extents and an offset that are read from shapes."""
    modulated = library.multiply(weight, style, tiled_axes=1)
    biased = library.add(modulated.sin(), bias, offset=weight.shape[0], tiled_axes=2)
    squared = library.multiply(biased, style, tiled_axes=1)
    pooled = library.backward(squared, style.shape[1:], batch_dims=1, weight=weight)
    return library.forward(pooled, (weight.shape[0] + 1, 2), batch_dims=1, offset=-1)


def model_inputs(device, batch, rows, period, dtype=torch.float64):
    shapes = (rows, 3), (batch, period, 1), (2,)
    return [random(s, device, dtype, seed).requires_grad_() for seed, s in enumerate(shapes)]


def ours(*tensors):
    return model(tessreduce, *tensors)


def defined(*tensors):
    return model(Definition, *tensors)
