"""Describes what the expand and transpose kernels share. See `operation.cuh`."""

from typing import Any

from tessreduce._core.dtypes import unsigned
from tessreduce._runtime.cuda.launch import Launch, Variant
from tessreduce._runtime.cuda.params import Struct

from ...axes import Axes
from ...problems import Expand
from . import PACKAGE, indices


def constants(problem: Expand, each_axes: list[Axes]) -> dict[str, Any]:
    """`each_axes` has each source's axes, at the rank that is compiled."""
    out = problem.out.dtype
    dtypes = {"Src": problem.src.dtype, "Bias": problem.sources[-1].layout.dtype}
    dtypes |= {"XType": (problem.x or problem.out).dtype, "Value": problem.accumulator, "Out": out}
    if not problem.x:  # A copy needs only the size, so dtypes share kernels.
        dtypes = dict.fromkeys(dtypes, unsigned(out.size))
    return dtypes | {
        "OPERATION": f"Operation::{problem.operation}",
        "SOURCES": len(each_axes),
        **indices.index_map_constants(*each_axes),
        "HAS_ZEROS": any(axis.mode == "constant" for axis in each_axes[0]),
    }


def launch(
    problem: Expand, kernel: str, bits: int, constants: dict[str, Any], blocks: int, params: Struct
) -> Launch:
    inputs = [problem.x, *[source.layout for source in problem.sources]]
    return Launch(
        Variant(PACKAGE, kernel, bits, tuple(constants.items())),
        grid=(blocks, 1),
        threads=constants["THREADS"],
        arrays={name: getattr(problem, name) and name for name in ("src", "out", "x", "bias")},
        params=params,
        bytes_read=sum([each.nbytes for each in inputs if each]),
        bytes_written=problem.out.nbytes,
    )
