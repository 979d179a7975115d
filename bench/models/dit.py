"""Diffusion transformer blocks, which a condition scales, shifts and gates (adaLN)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.models.operations import Operations


class Transformer(nn.Module):
    def __init__(self, depth: int, width: int, heads: int, tokens: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(tokens, width))
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(depth))

    def example(self, batch: int) -> list[Tensor]:
        """Random inputs: the tokens and the condition."""
        tokens, width = self.positions.shape
        return [torch.randn(batch, tokens, width), torch.randn(batch, width)]

    def forward(self, operations: Operations, x: Tensor, condition: Tensor) -> Tensor:
        x = x + self.positions
        for block in self.blocks:
            x = block(operations, x, condition)
        return x


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))
        self.norm = nn.LayerNorm(width, eps=1e-6, elementwise_affine=False)
        self.to_heads, self.from_heads = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, operations: Operations, x: Tensor, condition: Tensor) -> Tensor:
        terms = self.modulation(condition)[:, None].chunk(6, -1)
        for branch, (shift, scale, gate) in (self._attend, terms[:3]), (self.mlp, terms[3:]):
            y = branch(operations.affine(self.norm(x), 1 + scale, shift))
            x = operations.affine(y, gate, x)
        return x

    def _attend(self, x: Tensor) -> Tensor:
        heads = self.to_heads(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind())
        return self.from_heads(attended.transpose(1, 2).flatten(2))
