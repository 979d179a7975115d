"""Circular padding that is wider than its input, which torch.nn.functional.pad refuses."""

import numpy as np
import torch

import tessreduce


def pad_circularly(images, width):
    dims = [extent + 2 * width for extent in images.shape[2:]]
    return tessreduce.forward(images, dims, batch_dims=2, offset=-width)


device = "cuda" if torch.cuda.is_available() else "cpu"
images = torch.randn(2, 3, 4, 4, device=device, requires_grad=True)

padded = pad_circularly(images, 6)
expected = np.pad(images.numpy(force=True), [(0, 0), (0, 0), (6, 6), (6, 6)], mode="wrap")
assert np.array_equal(padded.numpy(force=True), expected)

padded.sum().backward()
assert (images.grad == 16).all()  # each pixel appears 4 x 4 times
