"""One way to compute a problem, and the check of its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.reference import Expected


@dataclass(frozen=True)
class Contender:
    """Only `call` is timed. `adopt` makes its arguments, and `restore` tensors of its outputs."""

    call: Callable[..., Any]
    adopt: Callable[[Sequence[Tensor]], Sequence[Any]] = tuple
    restore: Callable[[Sequence[Any]], Sequence[Tensor]] = tuple
    capturable: bool = True
    is_checked: bool = True  # False for a peer whose nearest function has other values

    def error(self, answer: Any, expected: Sequence[Expected]) -> float:
        """Returns the largest error in any output of a call."""
        outputs = self._outputs(answer)
        errors = [each.error(output) for each, output in zip(expected, outputs, strict=True)]
        return torch.tensor(errors).max().item()  # Unlike the built-in, this keeps a NaN.

    def repeats_its_bits(self, inputs: Sequence[Tensor], calls: int = 4) -> bool:
        arguments = self.adopt(inputs)
        first = self._outputs(self.call(*arguments))
        repeats = (self._outputs(self.call(*arguments)) for _ in range(calls))
        return all(all(map(torch.equal, first, each)) for each in repeats)

    def _outputs(self, answer: Any) -> Sequence[Tensor]:
        return self.restore(answer if isinstance(answer, tuple) else (answer,))
