"""The few array operations that blocked work needs, alike for NumPy, CuPy and PyTorch.

PyTorch is asked for no matrix product or concatenation, so TF32 and autocast change nothing.
"""

import importlib
from typing import Any

import numpy as np

from tessreduce._core.dtypes import DTYPES, INT64, DType, dtype_name, round_to_odd
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.program import Array
from tessreduce._runtime.memory import Memory

from .blocks import Blocking
from .sums import WIDE_RUN


class Library:
    """One framework's array API namespace, on the device of `layout`."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.xp: Any = importlib.import_module(f"array_api_compat.{memory.library}")
        self.native_dtype, self.allocator = memory.native_dtype, memory.allocator
        self._is_numpy, self._is_torch = memory.library == "numpy", memory.library == "torch"
        self._is_cupy = memory.library == "cupy"
        self.addcmul: Any = getattr(self.xp, "addcmul", None)
        """`a + b * c`, rounded once, if the library has it."""
        # PyTorch is told a device for each new tensor. CuPy uses its current one.
        self._placement = {"device": layout.device} if self._is_torch else {}

    def empty(self, shape: Shape, dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, **self._placement)

    def zeros(self, shape: Shape, dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype=dtype, **self._placement)

    def copy(self, array: Array, dtype: Any) -> Array:
        """In C order. Integers wrap."""
        if self._is_cupy and array.dtype.name.startswith("float8"):  # CuPy can't convert these.
            values = np.arange(256, dtype=np.uint8).view(array.dtype).astype(np.float32)
            array = self.xp.asarray(values)[array.view(np.uint8)]
        result = self.empty(array.shape, dtype)
        result[...] = array
        return result

    def cast(self, array: Array, dtype: Any) -> Array:
        return array if array.dtype == dtype else self.copy(array, dtype)

    def store(self, target: Array, values: Array) -> None:
        """Rounds once."""
        if target.dtype.itemsize == 2 and dtype_name(values.dtype) == "float64":
            bits = self.copy(values, values.dtype).view(self.native_dtype(INT64))
            values = round_to_odd(bits).view(values.dtype)
        target[...] = values

    def arithmetic_dtype(self, dtype: DType) -> Any:
        """A type whose sums and products have the same bits. PyTorch can't add its wider uints."""
        if self._is_torch and dtype.kind == "integer":
            dtype = DTYPES[dtype.name.removeprefix("u")]
        return self.native_dtype(dtype)

    def as_signed(self, array: Array) -> Array:
        """A view in its `arithmetic_dtype`."""
        is_unsigned = self._is_torch and dtype_name(array.dtype).startswith("uint")
        return (
            array.view(self.arithmetic_dtype(DTYPES[dtype_name(array.dtype)]))
            if is_unsigned
            else array
        )

    def sum_pairwise(self, array: Array, axis: int) -> Array:
        """Along the innermost axis, the only one that NumPy sums pairwise."""
        return array.sum(axis)

    def sum_in_turn(self, array: Array, axis: int) -> Array:
        """A sum that need not be pairwise. On short runs `einsum` is 3 times as fast as `sum`."""
        if not self._is_numpy:
            return array.sum(axis)
        axes = list(range(array.ndim))
        return np.einsum(array, axes, axes[:axis] + axes[axis + 1 :])

    def sum_wide(self, array: Array, axis: int) -> Array:
        """A sum of tiles that are long runs. BLAS streams several from memory at once."""
        shape = array.shape
        if not self._suits_blas(array, axis):
            return self.sum_in_turn(array, axis)
        first = _first_axis_of_runs(array, axis)
        if first is None:
            return self.sum_in_turn(array, axis)
        tiles = np.moveaxis(array.reshape((*shape[:first], -1)), axis, -2)
        sums = np.ones(shape[axis], array.dtype) @ tiles
        return sums.reshape(shape[:axis] + shape[axis + 1 :])

    def _suits_blas(self, array: Array, axis: int) -> bool:
        """Whether `axis` steps forward over NumPy's reals: one times a complex inf is NaN."""
        if not self._is_numpy or array.dtype.kind != "f" or not array.flags.aligned:
            return False
        return bool(array.strides[axis] > 0)

    def roll(self, array: Array, axis: int, shift: int) -> Array:
        """`shift` is not 0, and less than the extent in size."""
        result = self.empty(array.shape, array.dtype)
        result[along(axis, shift, None)] = array[along(axis, None, -shift)]
        result[along(axis, None, shift)] = array[along(axis, -shift, None)]
        return result

    def flip(self, array: Array, axes: Shape) -> Array:
        """PyTorch's copies, and takes the wider uints only as signed ones."""
        if not (axes and self._is_torch):
            return self.xp.flip(array, axis=axes) if axes else array
        return self.as_signed(array).flip(axes).view(array.dtype)

    def merged(self, array: Array, blocking: Blocking, shape: Shape) -> Array:
        """A view of an array of the index map's rank, with the blocking's axes."""
        # Methods, since `permute_dims` takes longer than summing a few thousand elements.
        permute = array.permute if self._is_torch else array.transpose
        return permute(blocking.order).reshape(shape)


def _first_axis_of_runs(array: Array, axis: int) -> int | None:
    """Where the long, dense runs start that `axis` of a NumPy array steps over, if it has any."""
    for first in range(axis + 1, array.ndim):
        run = array[(0,) * first]
        is_long = first == axis + 1 or run.size >= WIDE_RUN
        if is_long and run.flags.c_contiguous and array.strides[axis] >= run.nbytes:
            return first
    return None


def along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)


def corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, shape))
