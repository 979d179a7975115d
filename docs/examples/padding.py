"""Padding that torch.nn.functional.pad refuses: wider than its input, or in two modes at once."""

import numpy as np
import torch

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
images = torch.randn(2, 3, 4, 4, device=device, requires_grad=True)

widths = (0, 0), (0, 0), (6, 6), (6, 6)
padded = tessreduce.pad(images, widths, "wrap")
assert np.array_equal(padded.numpy(force=True), np.pad(images.numpy(force=True), widths, "wrap"))

padded.sum().backward()
assert (images.grad == 16).all()  # each pixel appears 4 x 4 times

# A globe wraps around in longitude, and is mirrored at the poles.
globe = torch.randn(2, 8, 18, 36, device=device).contiguous(memory_format=torch.channels_last)
padded = tessreduce.pad(globe, {-2: 1, -1: 2}, ("reflect", "wrap"))
assert padded.shape == (2, 8, 20, 40)
assert padded.is_contiguous(memory_format=torch.channels_last)
