"""JAX under `jit`."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from bench.cases import Case
from bench.contenders.peers.formulas import pad_reshape_sum
from bench.contest import Contender
from bench.results import Declined

_CACHE = ".cache/tessreduce-bench/jax"


@cache
def padded(case: Case) -> Contender:
    return jitted(case, lambda grad: pad_reshape_sum(grad, case.src, _jax().numpy.pad))


def jitted(case: Case, function: Callable[..., Any]) -> Contender:
    if case.strides:
        raise Declined("JAX has no strided arrays")
    if case.dtype == "float64":
        raise Declined("JAX computes in 32 bits by default")
    jax = _jax()
    compiled = jax.jit(function)
    return Contender(
        lambda *arrays: jax.block_until_ready(compiled(*arrays)),
        adopt=jax.numpy.from_dlpack,
        capturable=False,
    )


@cache
def _jax() -> ModuleType:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Workers hand their programs to the timed run through this cache.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path.home() / _CACHE))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        import jax
    except ImportError as error:
        raise Declined("JAX is not installed") from error
    return jax
