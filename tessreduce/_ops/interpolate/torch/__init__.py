"""What a resize tells PyTorch beyond its ops."""

from tessreduce._frameworks.torch.rules import Rules

from . import decomposition, stock

RULES = Rules(stock_runner=stock.lower, decompose=decomposition.run)
