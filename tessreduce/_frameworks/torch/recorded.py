"""Autograd for eager tensors: both passes replay programs that the call's entry holds."""

from typing import Any

import torch
from torch import Tensor

from ..base import Entry
from . import compat, operators
from .execution import Hints
from .gradients import Gradients


class Tessreduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, entry: Entry, *arrays: Any) -> Tensor:
        result: Tensor = entry.run(*arrays)
        needed = ctx.needs_input_grad
        if not (gradients := entry.gradients.get(needed)):
            hints = [Hints()] * len(arrays)
            gradients = Gradients(entry.op, entry.layouts, needed[1:], operators.call, hints)
            # Lowering now leaves the backward pass nothing to plan or compile, provided that the
            # incoming gradient has the result's layout, as it does from nearly any next layer.
            gradients.runner([*[arrays[index] for index in gradients.saved], result])
            entry.gradients[needed] = gradients
        ctx.gradients = gradients
        ctx.set_materialize_grads(False)
        if gradients.saved:
            ctx.save_for_backward(*[arrays[index] for index in gradients.saved])
        return result

    backward = staticmethod(Gradients.backward)


record = compat.direct_apply(Tessreduce)
