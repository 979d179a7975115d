"""A quantised weight with one learned scale for each 128 x 128 block, the last ones partial."""

import torch

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
codes = torch.randint(-127, 128, (300, 520), device=device).float()
scales = torch.rand(3, 5, device=device, requires_grad=True)

weight = tessreduce.multiply(codes, scales, stretch=128)
stretched = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:300, :520]
torch.testing.assert_close(weight, codes * stretched)

weight.sum().backward()
assert scales.grad[2, 4] == codes[256:, 512:].sum()
