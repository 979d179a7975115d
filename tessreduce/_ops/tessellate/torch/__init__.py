"""What tessellation tells PyTorch beyond its ops."""

from typing import Any

from tessreduce._frameworks.torch.rules import Rules

from . import decompositions, stock


class TessellationRules(Rules):
    stock_runner = staticmethod(stock.lower)
    stand_in = staticmethod(stock.small_add)
    suits_compiler = staticmethod(decompositions.suits_compiler)
    decompose = staticmethod(decompositions.run)

    def division_type(self) -> Any:
        from .sharding import TessellationDivision  # This imports DTensor, which is slow.

        return TessellationDivision


RULES = TessellationRules()
