"""Nearest, linear, cubic and area resizes, and their adjoints."""

from tessreduce._runtime.table import Operation

from . import cuda, functions, ops, tessellations, tuning
from .array_api import eager, xla
from .problems import Resize

_NO_EINSUM = "weights or taps that vary along an axis are not an einsum"

OPERATION = Operation(
    functions=(functions.INTERPOLATE, functions.INTERPOLATE_BACKWARD),
    ops=ops.OPS,
    op_of=ops.op_of,
    backends={Resize: {"cutensor": _NO_EINSUM, "kernel": cuda, "array-api": eager, "xla": xla}},
    torch_rules=f"{__name__}.torch",
    lower_as_another=tessellations.lower,
    tuning=lambda: tuning.TUNING,
)
