"""Tiling, broadcasting, padding and block scales, and the sums that are their gradients."""

from tessreduce._runtime.table import Operation

from . import blocked, composite, copies, cuda, cutensor, functions, ops, tuning, xla
from .problems import Expand, ProductGradients, Reduce, Unbroadcast

OPERATION = Operation(
    functions=(*functions.FUNCTIONS, copies.PAD, copies.REPEAT, copies.TILE),
    ops=ops.OPS,
    op_of=ops.op_of,
    backends={
        Reduce: {"cutensor": cutensor, "kernel": cuda, "array-api": blocked, "xla": xla},
        Expand: {"kernel": cuda, "array-api": blocked, "xla": xla},
        ProductGradients: {"kernel": cuda, "composite": composite},
        Unbroadcast: {"composite": composite},
    },
    torch_rules=f"{__name__}.torch",
    tuning=lambda: tuning.TUNING,
)
