"""Grouped-query attention, where several query heads share each key head (0 0 1 1)."""

import torch

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
batch, key_heads, group, length, width = 2, 2, 4, 16, 8
keys = torch.randn(batch, key_heads, length, width, device=device, requires_grad=True)

repeated = tessreduce.repeat(keys, group, axis=1)
assert torch.equal(repeated, keys.repeat_interleave(group, dim=1))

# An attention kernel returns one key gradient for each query head. Sum those of each group.
per_query_head = torch.randn_like(repeated)
per_key_head = tessreduce.backward(per_query_head, keys.shape, stretch=(group, 1, 1))

torch.testing.assert_close(per_key_head, torch.autograd.grad(repeated, keys, per_query_head)[0])
