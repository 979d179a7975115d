"""cuTENSOR reductions through CuPy's low-level binding, which only this file imports.

The `cupyx.cutensor` layer above it keeps unbounded caches keyed on addresses, so we own our plans.
"""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import NamedTuple

import cupy
import numpy as np
from cuda import pathfinder

from .._dtypes import DType
from .._planner.cutensor.boxes import Dimension
from .device import Device

# The binding links both libraries, but CuPy finds only the first in a wheel by itself. Where they
# are installed some other way, the import below may still succeed.
with suppress(pathfinder.DynamicLibNotFoundError):
    pathfinder.load_nvidia_dynamic_lib("cutensor")
    pathfinder.load_nvidia_dynamic_lib("cutensorMg")

from cupy_backends.cuda.libs import cutensor as lib

_TYPES = {
    "float32": (lib.R_32F, lib.COMPUTE_DESC_32F),
    "float64": (lib.R_64F, lib.COMPUTE_DESC_64F),
}


class NotSupportedError(Exception):
    """cuTENSOR's NOT_SUPPORTED, which unlike its other errors lets the next backend run."""


class Reduction:
    """A planned `out = sum(grad) + (out if accumulate else 0)` over one strided box."""

    def __init__(
        self,
        device: Device,
        dimensions: Sequence[Dimension],
        dtype: DType,
        alignments: tuple[int, int],
        workspace_limit: int,
    ) -> None:
        self._handle = _handle(device)
        self._scalars = np.array([0, 1], dtype.name)
        self._zero = self._scalars.ctypes.data
        self._one = self._zero + dtype.size
        try:
            with device.made_current():
                self._plan = self._create_plan(dimensions, dtype, alignments, workspace_limit)
        except lib.CuTensorError as error:
            if error.status in (lib.STATUS_NOT_SUPPORTED, lib.STATUS_ARCH_MISMATCH):
                raise NotSupportedError(str(error)) from error
            raise
        weakref.finalize(self, lib.destroyPlan, self._plan).atexit = False
        needed = ctypes.c_uint64()
        lib.planGetAttribute(
            self._handle, self._plan, lib.PLAN_REQUIRED_WORKSPACE, ctypes.addressof(needed), 8
        )
        self.workspace_bytes = needed.value

    def __call__(self, grad: int, out: int, accumulate: bool, workspace: int) -> None:
        """Runs on CuPy's current stream. `workspace` is 256-byte aligned."""
        beta = self._one if accumulate else self._zero
        size = self.workspace_bytes
        lib.reduce(
            self._handle,
            self._plan,
            self._one,
            grad,
            beta,
            out,
            out,
            workspace if size else 0,
            size,
        )

    def _create_plan(
        self,
        dimensions: Sequence[Dimension],
        dtype: DType,
        alignments: tuple[int, int],
        workspace_limit: int,
    ) -> int:
        handle = self._handle
        data_type, compute_type = _TYPES[dtype.name]
        grad = [(mode, d.extent, d.stride) for mode, d in enumerate(dimensions)]
        out = [(mode, d.extent, d.out_stride) for mode, d in enumerate(dimensions) if d.out_stride]
        with ExitStack() as cleanup:
            alive = []

            def operand(modes: list[tuple[int, int, int]], alignment: int) -> tuple[int, int]:
                labels, extents, strides = np.array(modes, np.int64).reshape(-1, 3).T.copy()
                labels = labels.astype(np.int32)
                alive.append(labels)
                descriptor = lib.createTensorDescriptor(
                    handle,
                    len(modes),
                    extents.ctypes.data,
                    strides.ctypes.data,
                    data_type,
                    alignment,
                )
                cleanup.callback(lib.destroyTensorDescriptor, descriptor)
                return descriptor, labels.ctypes.data

            a, c, same = operand(grad, alignments[0]), operand(out, alignments[1]), lib.OP_IDENTITY
            operation = lib.createReduction(
                handle, *a, same, *c, same, *c, lib.OP_ADD, compute_type
            )
            cleanup.callback(lib.destroyOperationDescriptor, operation)
            preference = lib.createPlanPreference(handle, lib.ALGO_DEFAULT, lib.JIT_MODE_NONE)
            cleanup.callback(lib.destroyPlanPreference, preference)
            return int(lib.createPlan(handle, operation, preference, workspace_limit))


def version() -> str:
    number = lib.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    """Makes a stream CuPy's current one, since the binding takes no other."""
    previous = cupy.cuda.get_current_stream()
    if previous.ptr == handle:
        yield
        return
    stream = cupy.cuda.Stream.from_external(_Stream(handle))
    stream.use()  # Leaving a `with stream:` would not bring back a stream that was set by `use`.
    try:
        yield
    finally:
        previous.use()


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@cache
def _handle(device: Device) -> int:
    with device.made_current():
        return int(lib.create())
