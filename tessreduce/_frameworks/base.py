"""What the library needs from an array framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from .._dtypes import INT64, UINT64, DType
from .._layout import Layout

Array: TypeAlias = Any
Signature: TypeAlias = tuple[Any, ...]
Runner: TypeAlias = Callable[[Array, Array, Array], Array]
"""`run(out, grad, weight)` or `run(out, src, x)`: returns `out`, or a new array if that is None."""


class Framework(ABC):
    """Describes, checks and allocates one kind of array. `name` arguments are for messages."""

    name: str

    def is_plain(self, array: Array) -> bool:
        """Whether a backend may use `array` as it is, with no autograd or tracing to serve."""
        return True

    def check_dense(self, name: str, array: Array) -> None:  # noqa: B027
        """Refuses an array that has no strides."""

    def adopt(self, name: str, array: Array) -> Array:
        """An input in the form that backends read."""
        return array

    def adopt_operands(self, x: Array, src: Array) -> tuple[Array, Array]:
        return self.adopt("x", x), self.adopt("src", src)

    @abstractmethod
    def signature(self, array: Array) -> Signature:
        """A cache key that determines the array's `Layout`. Taken on every call: keep it cheap."""

    @abstractmethod
    def layout(self, name: str, signature: Signature) -> Layout: ...

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any: ...

    def sum_dtype(self, dtype: DType) -> DType:
        """What the framework's own `sum` widens an integer type to."""
        return UINT64 if dtype.name.startswith("u") else INT64

    @abstractmethod
    def promote(self, x: Signature, src: Signature) -> DType:
        """The dtype of `x * src`."""

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(self.native_dtype(dtype))

    @abstractmethod
    def check_writable(self, out: Array) -> None:
        """Refuses an `out` that the framework does not let us write."""

    def may_share_memory(self, out: Array, array: Array) -> bool:
        """Whether the two memory ranges overlap."""
        return False

    def mark_written(self, out: Array) -> None:  # noqa: B027
        """Tells the framework that `out` has changed."""


class BufferFramework(Framework):
    """A framework whose arrays are writable memory at a known address."""

    @abstractmethod
    def allocator(self, layout: Layout) -> Callable[[], Array]:
        """Makes uninitialised arrays of a dense `layout`."""


class CudaFramework(BufferFramework):
    """A framework whose arrays our CUDA backends can use in place."""

    pointer: Callable[[Array], int]

    def may_share_memory(self, out: Array, array: Array) -> bool:
        if 0 in out.shape or 0 in array.shape:
            return False
        (start, stop), (other_start, other_stop) = map(self.memory_range, (out, array))
        return start < other_stop and other_start < stop

    @abstractmethod
    def memory_range(self, array: Array) -> tuple[int, int]:
        """The addresses of the array's first byte and of the byte after its last."""

    @abstractmethod
    def stream(self, device: int) -> int:
        """The handle of the caller's current stream."""

    @abstractmethod
    def scratch(self, nbytes: int, device: int) -> Array:
        """256-byte aligned memory for the current stream. It may be dropped once work is queued."""
