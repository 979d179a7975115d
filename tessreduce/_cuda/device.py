"""A CUDA device: its facts, and making it current."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cupy.cuda import driver, runtime

from .._planner.gpu import DEFAULT_GPU, Gpu

_LEAST_MULTIPROCESSORS_FOR_CLUSTERS = 64
"""A cluster must fit one group of them, and the groups of a small GPU may hold fewer than 8."""

_LEAST_DRIVER_TO_CAPTURE_OVERLAPS = 12030


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        with self.made_current():
            self.context: int = driver.ctxGetCurrent()

        def attribute(code: int) -> int:
            return int(runtime.deviceGetAttribute(code, index))

        properties = runtime.getDeviceProperties(index)
        self.architecture = f"sm_{properties['major']}{properties['minor']}"
        from_sm_90 = properties["major"] >= 9
        self.overlaps_launches: bool = (
            from_sm_90 and runtime.driverGetVersion() >= _LEAST_DRIVER_TO_CAPTURE_OVERLAPS
        )
        multiprocessors = attribute(runtime.cudaDevAttrMultiProcessorCount)
        transfers = 2 * attribute(runtime.cudaDevAttrMemoryClockRate) / 1000  # in a microsecond
        bandwidth = transfers * attribute(runtime.cudaDevAttrGlobalMemoryBusWidth) / 8
        self.gpu = Gpu(
            properties["name"].decode(),
            multiprocessors,
            attribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor),
            attribute(runtime.cudaDevAttrClockRate) / 1000 or DEFAULT_GPU.clock,
            bandwidth or DEFAULT_GPU.bandwidth,  # in case a GPU reports no clocks
            from_sm_90 and multiprocessors >= _LEAST_MULTIPROCESSORS_FOR_CLUSTERS,
        )

    @contextmanager
    def made_current(self) -> Iterator[None]:
        """Also binds the device's context to a thread that has not used CUDA yet."""
        previous = runtime.getDevice()
        runtime.setDevice(self.index)
        try:
            yield
        finally:
            runtime.setDevice(previous)


@cache
def device_named(name: str) -> Device:
    """`name` is a layout's, such as "cuda:0"."""
    return Device(int(name.partition(":")[2]))
