"""A diffusion transformer's scale, shift and gated residual, each in one pass."""

import torch
import torch.nn.functional as F

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
tokens = torch.randn(4, 256, 64, dtype=torch.bfloat16, device=device)
modulation = torch.randn(4, 1, 3 * 64, device=device, requires_grad=True)
scale, shift, gate = modulation.chunk(3, -1)

# The arithmetic is in float32, but no float32 tensor of the tokens' size is made.
normed = F.layer_norm(tokens, (64,))
modulated = tessreduce.affine(normed, 1 + scale, shift, dtype=tokens.dtype)
torch.testing.assert_close(modulated, (normed * (1 + scale) + shift).to(tokens.dtype))

branch = F.gelu(modulated)
result = tessreduce.affine(branch, gate, tokens, dtype=tokens.dtype)
torch.testing.assert_close(result, (tokens + gate * branch).to(tokens.dtype))

result.sum().backward()
assert modulation.grad.dtype == torch.float32
