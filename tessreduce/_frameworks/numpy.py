"""NumPy arrays, and the nested lists and numbers that count as such."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tessreduce._core.arguments import as_dtype, dtype_of_array
from tessreduce._core.dtypes import DTYPES, DType
from tessreduce._core.layout import Layout, dense_strides
from tessreduce._core.op import Function
from tessreduce._core.program import Array
from tessreduce._core.promotion import Operand
from tessreduce._runtime.memory import Memory

from .base import Framework, Signature
from .kinds import NAMES, as_ndarray, is_jax_array, library_of


class NumPyLike(Framework, Memory):
    def __init__(self) -> None:
        self._promoted: dict[Hashable, tuple[DType, DType]] = {}

    def promoted_dtypes(
        self, operands: Mapping[str, Any], asked: DType | None
    ) -> tuple[DType, DType]:
        """NumPy's promotion depends on nothing but the dtypes, so it is cached."""
        types = [self.number_type(a) or self.adopt(n, a).dtype.num for n, a in operands.items()]
        key = asked, *types
        if key not in self._promoted:
            self._promoted[key] = super().promoted_dtypes(operands, asked)
        return self._promoted[key]

    def promote(self, x: Operand, y: Operand) -> DType:
        a, b = map(self._promotes_as, (x, y))
        return as_dtype("the promoted dtype", np.multiply.resolve_dtypes((a, b, None))[2])

    def _promotes_as(self, operand: Operand) -> Any:
        if isinstance(operand, Layout):
            return self.native_dtype(operand.dtype)
        return np.dtype(bool) if operand is bool else operand


class NumPy(NumPyLike):
    library = "numpy"

    adopt = staticmethod(as_ndarray)

    def call(self, function: Function, arrays: Sequence[Array], options: Sequence[Any]) -> Any:
        if all(map(self.is_ready, arrays)):
            return self.run(function, arrays, options)
        if (framework := self.or_jax(arrays)) is not self:
            return framework.call(function, arrays, options)
        return super().call(function, arrays, options)

    def or_jax(self, arrays: Sequence[Array]) -> Framework:
        """Beside a JAX array, a NumPy array is a constant of a JAX call."""
        if isinstance(arrays[0], np.ndarray | np.generic) and any(map(is_jax_array, arrays[1:-1])):
            from . import jax

            return jax.FRAMEWORK
        return self

    def check_kinds(self, function: Function, arrays: Sequence[Array]) -> None:
        first = function.required[0]
        if function.promotes and self.number_type(arrays[0]):
            for name, array in zip(function.required, arrays):
                if (other := library_of(name, array)) != self.library:
                    raise TypeError(
                        f"{first} is a Python number but {name} is a {NAMES[other]} array; "
                        f"pass the array as {first}"
                    )
        super().check_kinds(function, arrays)

    def is_ready(self, array: Any) -> bool:
        return array is None or type(array) is np.ndarray

    def scalar(self, number: Any, dtype: DType, like: Array) -> Array:
        return np.array(number, dtype.name)

    def signature(self, array: Array) -> Signature:
        return array.shape, array.strides, array.dtype

    def layout(self, name: str, signature: Signature) -> Layout:
        shape, byte_strides, native = signature
        dtype = dtype_of_array(name, native)
        # A field of a record array may step by part of an element. Its strides are then in a
        # smaller unit: on a CPU only their ratios matter, to sort and merge axes.
        unit = math.gcd(dtype.size, *byte_strides)
        return Layout(shape, tuple(stride // unit for stride in byte_strides), dtype, "cpu")

    def check_writable(self, out: Array) -> None:
        if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
            raise TypeError(f"out is a {type(out).__name__}; pass a numpy.ndarray")
        if not out.flags.writeable:
            raise ValueError(f"out {out.shape} is read-only; pass a writable array")
        if math.gcd(out.itemsize, *out.strides) < out.itemsize:
            in_bytes = Layout((*out.shape, out.itemsize), (*out.strides, 1), DTYPES["uint8"], "cpu")
            if in_bytes.may_overlap_itself:
                raise ValueError(
                    f"out {out.shape} has byte strides {out.strides}, so its {out.dtype} elements "
                    "may overlap; pass a plain array or a slice of one"
                )

    def allocator(self, layout: Layout) -> Callable[[], Array]:
        dtype = self.native_dtype(layout.dtype)
        if not layout.size or layout.strides == dense_strides(layout.shape):
            return lambda: np.empty(layout.shape, dtype)
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        return lambda: np.ndarray(layout.shape, dtype, strides=strides)

    def may_share_memory(self, out: Array, array: Array) -> bool:
        return isinstance(array, np.ndarray) and np.may_share_memory(out, array)


FRAMEWORK = NumPy()
