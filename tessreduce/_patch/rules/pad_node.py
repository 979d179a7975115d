"""`F.pad` as one node of Dynamo's graph. Importing this imports Dynamo."""

from functools import wraps
from typing import Any

import torch
import torch.nn.functional as F


@wraps(F.pad)  # A graph's code then names PyTorch's function, and its compiled form can be cached.
def pad(*arguments: Any) -> Any:
    return F.pad(*arguments)


torch.compiler.allow_in_graph(pad)  # type: ignore[no-untyped-call]
