"""What a run records, and which records count as failures.

A row describes one problem. Its "results" map each contender to a `Result`: figures such as "us"
and "graph_us", and any reason under "declined", "skipped", "inaccurate", "wrong" or "failed".
"""

import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from bench.cases import Case

Result = dict[str, Any]
Row = dict[str, Any]

FLOOR, NATIVE = "floor", "native"
AUTO, KERNEL, CUTENSOR = OURS = ("tessreduce", "tessreduce-kernel", "tessreduce-cutensor")
CONTROL, COMPILED, COMPILED_OURS = "control", "torch-compile", "tessreduce-compile"
PEERS = ("cutensor", "torch", "torch-compile", "jax")
LAYER_PEERS = ("torch", "torch-compile", "jax")
RESIZING_PEERS = ("torch", "torch-deterministic", "torch-compile")
INTERPOLATION_PEERS = (*RESIZING_PEERS, "jax", "matmul")

INTERFACES = {
    AUTO: AUTO,
    "patched": "tessreduce-patched",
    "compiled": COMPILED_OURS,
    "cupy": "tessreduce-cupy",
    "jax": "tessreduce-jax",
}
"""It maps each way to call us on a GPU to its contender's name."""
OURS_ON_NUMPY = "tessreduce-numpy"

THIRD_PARTY, VARIANT, OWN = GROUPS = ("third-party", "variant", "own")
"""A model is a library's, or a library's in a special setting, or one of `bench/models/`."""

# Half types get twice the error of one rounding; the others, room for a long sum's order.
TOLERANCE = {
    "bfloat16": 2**-7,
    "float16": 2**-10,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-12,
}
_BEYOND_ROUNDING = 0.25

_started = time.perf_counter()


class Declined(Exception):
    """A contender does not take this problem, or is not installed."""


class UnknownName(Exception):
    """The command line names a problem that its suite does not have."""


def chosen(names: Sequence[str], known: Mapping[str, Any]) -> dict[str, Any]:
    """All of them if none is named."""
    if unknown := [name for name in names if name not in known]:
        raise UnknownName(f"nothing is named {', '.join(unknown)}; choose from {', '.join(known)}")
    return {name: known[name] for name in names or known}


def progress(message: str) -> None:
    print(f"[{time.perf_counter() - _started:5.1f} s] {message}", file=sys.stderr, flush=True)


def new_row(case: Case, **facts: Any) -> Row:
    return {**asdict(case), **facts, "results": {}}


def label(row: Row) -> str:
    return " ".join(row[key] for key in ("part", "name", "dtype") if key in row)


def entry(row: Row, contender: str) -> str:
    return f"{label(row)}, {contender}"


def is_skipped(row: Row, contender: str, cold: Collection[str]) -> bool:
    """Whether it is a peer that was not compiled in time. If so, the row records that."""
    if contender in OURS or entry(row, contender) not in cold:
        return False
    row["results"][contender] = {"skipped": "it was not compiled within --warm-seconds"}
    return True


@contextmanager
def recording(row: Row, contender: str) -> Iterator[Result]:
    """Gives the contender's result in `row`, and records an exception there instead of raising."""
    result = row["results"].setdefault(contender, {})
    try:
        yield result
    except Exception as error:
        # In Python 3.12 the traceback closes a cycle, which would keep the caller's tensors alive.
        error.__traceback__ = None
        if isinstance(error, Declined):
            result["declined"] = str(error)
        else:
            result["failed"] = f"{type(error).__name__}: {error}"
            progress(f"{entry(row, contender)}: {result['failed'][:200]}")


def is_ours(contender: str) -> bool:
    return AUTO in contender


def verdict(contender: str, error: float, tolerance: float) -> Result:
    """Past the tolerance ours is wrong; a peer is only inaccurate while rounding may explain it."""
    if error <= tolerance:
        return {"error": error}
    excused = not is_ours(contender) and error <= _BEYOND_ROUNDING
    return {"inaccurate" if excused else "wrong": f"error {error:.1e}, over {tolerance:.1e}"}


def is_failure(row: Row) -> bool:
    return any(
        "wrong" in result or ("failed" in result and (contender == FLOOR or is_ours(contender)))
        for contender, result in row["results"].items()
    )
