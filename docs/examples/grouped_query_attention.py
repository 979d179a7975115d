"""Grouped-query attention, where several query heads share each key head.

It repeats neighbours (0 0 1 1), and tiling repeats the whole (0 1 0 1). A view with a new axis of
extent 1 after the heads turns the first into the second.
"""

import torch

import tessreduce

# PyTorch can abort if Python exits right after a gradient was taken on one of its own threads.
torch.autograd.set_multithreading_enabled(False)

device = "cuda" if torch.cuda.is_available() else "cpu"
batch, key_heads, group, length, width = 2, 2, 4, 16, 8
keys = torch.randn(batch, key_heads, length, width, device=device, requires_grad=True)

tiled = tessreduce.forward(keys.unsqueeze(2), (group, length, width), batch_dims=2)
repeated = keys.repeat_interleave(group, dim=1)
assert torch.equal(tiled.flatten(1, 2), repeated)

# An attention kernel returns one key gradient for each query head. Sum those of each group.
per_query_head = torch.randn_like(repeated)
grouped = per_query_head.unflatten(1, (key_heads, group))
per_key_head = tessreduce.backward(grouped, (1, length, width), batch_dims=2).squeeze(2)

torch.testing.assert_close(per_key_head, torch.autograd.grad(repeated, keys, per_query_head)[0])
