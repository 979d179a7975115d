"""Launches our own kernels."""

import threading
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate

from cupy.cuda import driver

from .._cuda import compiler
from .._cuda.device import Device, device_named
from .._cuda.launcher import launcher
from .._frameworks.base import Array, CudaFramework, Runner
from .._layout import Layout
from .._planner.kernel.launch import Launch, Variant
from .._problem import Fold

_FUNCTIONS: dict[tuple[Variant, Device], int] = {}
"""Never unloaded, since a captured graph may launch them at any time."""
_LOADING = threading.Lock()


class Kernel:
    """A loaded `Launch`. Every kernel takes a struct of addresses and a struct of geometry."""

    def __init__(self, launch: Launch, device: Device) -> None:
        self._geometry = array("I" if launch.variant.index_bits == 32 else "Q", launch.words())
        self._geometry_address = self._geometry.buffer_info()[0]
        self._launch = launcher(_function(launch.variant, device), launch, device)

    def __call__(self, stream: int, source: int, out: int, others: tuple[int, ...]) -> None:
        # The two parameters' addresses, then the first parameter. Each call has its own, since
        # threads share this object.
        buffer = array("Q", (0, self._geometry_address, source, out, *others))
        address = buffer.buffer_info()[0]
        buffer[0] = address + 16
        self._launch(stream, address, 0)


class _Program:
    """A chain of launches, each reading what the one before left in scratch."""

    def __init__(self, out: Layout, launches: Sequence[Launch], framework: CudaFramework) -> None:
        self._framework = framework
        self._device = device_named(out.device)
        self._allocate = framework.allocator(out)
        self._kernels = [Kernel(launch, self._device) for launch in launches]
        *self._scratch_offsets, self._scratch_bytes = accumulate(
            (launch.scratch_bytes for launch in launches[:-1]), initial=0
        )

    def run(self, out: Array, source: Array, other: Array, echo: tuple[int, int] = (0, 0)) -> Array:
        framework, device = self._framework, self._device
        if driver.ctxGetCurrent() != device.context:
            with device.made_current():
                return self.run(out, source, other, echo)
        if out is None:
            out = self._allocate()
        if not self._kernels:
            return out
        pointer = framework.pointer
        stream = framework.stream(device.index)
        address = pointer(source)
        others = (0 if other is None else pointer(other), *echo)
        if self._scratch_bytes:
            scratch = framework.scratch(self._scratch_bytes, device.index)
            for kernel, offset in zip(self._kernels, self._scratch_offsets):
                partial_sums = pointer(scratch) + offset
                kernel(stream, address, partial_sums, others)
                address = partial_sums
        self._kernels[-1](stream, address, pointer(out), others)
        return out


def prepare(out: Layout, launches: Sequence[Launch], framework: CudaFramework) -> Runner:
    return _Program(out, launches, framework).run


def prepare_echo(
    problem: Fold, launches: Sequence[Launch], framework: CudaFramework
) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    assert problem.echo
    program = _Program(problem.out, launches, framework)
    allocate_echo = framework.allocator(problem.echo.out)

    def run(grad: Array, weight: Array, factor: Array) -> tuple[Array, Array]:
        echo = allocate_echo()
        addresses = framework.pointer(factor), framework.pointer(echo)
        return echo, program.run(None, grad, weight, addresses)

    return run


def _function(variant: Variant, device: Device) -> int:
    if (variant, device) not in _FUNCTIONS:
        image = compiler.cubin(variant, device.architecture)  # Threads may compile side by side.
        with _LOADING, device.made_current():
            if (variant, device) not in _FUNCTIONS:
                module = driver.moduleLoadData(image)
                _FUNCTIONS[variant, device] = driver.moduleGetFunction(module, variant.family)
    return _FUNCTIONS[variant, device]
