"""A CUDA device: its facts, and making it current."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cupy.cuda import driver, runtime

from .._planner.gpu import DEFAULT_GPU, Gpu


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        with self.made_current():
            self.context: int = driver.ctxGetCurrent()

        def attribute(name: str) -> int:
            return int(runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), index))

        self.architecture = (
            f"sm_{attribute('ComputeCapabilityMajor')}{attribute('ComputeCapabilityMinor')}"
        )
        transfers_per_microsecond = 2 * attribute("MemoryClockRate") / 1000
        bandwidth = transfers_per_microsecond * attribute("GlobalMemoryBusWidth") / 8
        self.gpu = Gpu(
            runtime.getDeviceProperties(index)["name"].decode(),
            attribute("MultiProcessorCount"),
            attribute("MaxThreadsPerMultiProcessor"),
            attribute("ClockRate") / 1000 or DEFAULT_GPU.clock,
            bandwidth or DEFAULT_GPU.bandwidth,  # Some integrated GPUs report no clocks.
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
