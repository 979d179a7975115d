"""Launches a kernel, also in the two ways for which CuPy has no binding."""

import sys
from collections.abc import Callable
from ctypes import CDLL, POINTER, Structure, c_uint, c_void_p
from functools import cache, partial
from typing import Any

from cupy.cuda import driver

from .._planner.kernel.launch import Launch
from .device import Device

Launcher = Callable[[int, int, int], None]
"""Takes `cuLaunchKernel`'s last arguments: the stream, the parameters' addresses, and `extra`."""

_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6


class _Attribute(Structure):
    """`CUlaunchAttribute`, whose value is a union of 64 bytes."""

    _fields_ = (("id", c_uint), ("padding", c_uint), ("value", c_uint * 16))


class _Configuration(Structure):
    """`CUlaunchConfig`."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_uint),
    )


def launcher(function: int, launch: Launch, device: Device) -> Launcher:
    grid, block = (*launch.grid, 1), (launch.threads, 1, 1)
    attributes = []
    if launch.clustered:
        attributes.append(_Attribute(_CLUSTER_DIMENSION, 0, (1, launch.grid[1], 1)))
    if launch.follows and device.overlaps_launches:
        attributes.append(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))
    if not attributes:
        return partial(driver.launchKernel, function, *grid, *block, launch.shared_bytes)

    listed = (_Attribute * len(attributes))(*attributes)
    template = _Configuration(grid, block, launch.shared_bytes, None, listed, len(listed))
    launch_kernel_ex = _launch_kernel_ex()

    def with_attributes(stream: int, parameters: int, extra: int) -> None:
        configuration = _Configuration.from_buffer_copy(template)  # threads share the template
        configuration.stream = stream
        if status := launch_kernel_ex(configuration, function, parameters, extra):
            raise driver.CUDADriverError(status)

    return with_attributes


@cache
def _launch_kernel_ex() -> Any:
    function = CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuLaunchKernelEx
    function.argtypes = POINTER(_Configuration), c_void_p, c_void_p, c_void_p
    return function
