"""Importing this registers the `torch.ops.tessreduce` operators, which saved programs name."""

# `compiled` imports Dynamo, without which PyTorch can't unpickle a graph of `make_fx`.
from ._frameworks.torch import compiled as _compiled  # noqa: F401
from ._frameworks.torch.routes import _graph_call as _graph_call
