"""A window's position embedding, tiled over a feature map that the window does not divide."""

import torch

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
features = torch.randn(2, 16, 30, 45, device=device)
window = torch.randn(16, 8, 8, device=device, requires_grad=True)

embedded = tessreduce.add(features, window, tiled_axes=(2, 3))
torch.testing.assert_close(embedded, features + window.repeat(1, 4, 6)[:, :30, :45])

# Positions that the ragged last tiles leave out are used less often.
embedded.sum().backward()
assert window.grad[0, 0, 0] == 2 * 4 * 6
assert window.grad[0, 7, 7] == 2 * 3 * 5
