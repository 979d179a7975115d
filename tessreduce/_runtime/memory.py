"""What backends need from a framework whose arrays are writable memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout
from tessreduce._core.program import Array


class Memory(ABC):
    library: str  # It is "numpy", "cupy" or "torch".

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any: ...

    @abstractmethod
    def allocator(self, layout: Layout) -> Callable[[], Array]:
        """Make uninitialised arrays of a dense `layout`, whose device must be the current one."""

    def on_device(self, layout: Layout) -> AbstractContextManager[Any]:
        """Make that array's device the current one for a while."""
        return nullcontext()


class CudaMemory(Memory):
    """The three callables run on every call, so they are the framework's own built-ins."""

    address: Callable[[Array], int]
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    """It returns the handle of the caller's stream on a device."""

    is_rocm: bool
    """Whether the framework is built for AMD's GPUs, which it then calls CUDA devices too."""

    @abstractmethod
    def scratch_allocator(self, nbytes: int, device: int) -> Callable[[], Array]:
        """Make 256-byte aligned memory, which may be dropped once its work is queued."""
