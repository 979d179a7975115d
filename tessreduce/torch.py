"""Importing this registers the `torch.ops.tessreduce` operators, which saved programs name."""

from ._frameworks import torch as _operators  # noqa: F401
