"""JAX arrays and tracers. XLA owns their layout, memory and derivatives."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tessreduce._core.arguments import as_dtype, dtype_of_array
from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout
from tessreduce._core.numbers import fitted
from tessreduce._core.op import Function
from tessreduce._core.program import Array
from tessreduce._core.promotion import Operand, result_dtype, without_float8
from tessreduce._core.symbols import has_symbols
from tessreduce._runtime.cache import cached

from .base import Arguments, Entry, Framework, Signature, check_call
from .jax_dimension import Dimension
from .kinds import as_ndarray, stands_for_jax_array


class Jax(Framework):
    library = "jax"

    def is_ready(self, array: Any) -> bool:
        is_strong = isinstance(array, jax.Array) and not getattr(array, "weak_type", True)
        return is_strong or array is None

    def check_kind(self, name: str, array: Array, first: str) -> None:
        super().check_kind(name, array, first)
        dtype_of_array(name, array.dtype)  # A random key has not even a `weak_type`.

    def convert(
        self, function: Function, arrays: Sequence[Array], options: Sequence[Any]
    ) -> Arguments:
        """A weakly typed array counts as a number, which is what `jit` makes it of."""
        arrays = [*map(_as_jax_array, function.arrays, arrays[:-1]), arrays[-1]]
        if _share_a_dtype([a for a in arrays if a is not None]):
            return arrays, options
        if not function.promotes:
            return super().convert(function, arrays, options)
        self.check_kinds(function, arrays)
        operands = dict(zip(function.required, arrays))
        asked = None if options[-1] is None else as_dtype("dtype", options[-1])
        dtype, is_weak = self._result_type(operands, asked)
        if not is_weak:
            return super().convert(function, arrays, options)
        # So that the result is weak too. A plain cast would make each operand strong.
        zero = fitted("", 0, dtype)
        weak = [jnp.where(True, fitted(name, a, dtype), zero) for name, a in operands.items()]
        return [*weak, None], options

    def number_type(self, value: Any) -> type | None:
        if isinstance(value, jax.Array) and getattr(value, "weak_type", False):
            value = value.dtype.type(0).item()
        return super().number_type(value)

    def scalar(self, number: Any, dtype: DType, like: Array) -> Array:
        return jnp.asarray(number, dtype.name)

    def promoted_dtypes(
        self, operands: Mapping[str, Any], asked: DType | None
    ) -> tuple[DType, DType]:
        promoted, _ = self._result_type(operands, asked)
        return result_dtype(promoted, asked), promoted

    def _result_type(self, operands: Mapping[str, Any], asked: DType | None) -> tuple[DType, bool]:
        """Return the dtype that the operands promote to, and whether it is weak."""
        types = map(_promotes_as, without_float8(self.describe_operands(operands), asked))
        native, is_weak = jax.dtypes.result_type(*types, return_weak_type_flag=True)
        return as_dtype("the promoted dtype", native), is_weak

    def entry(self, function: Function, options: tuple[Any, ...], arrays: Sequence[Array]) -> Entry:
        signatures = self.signatures(arrays)
        entry: Entry | None = cached(_check_unless_symbolic, function, options, signatures)
        return entry or check_call(self, function, Dimension.wrap(options), signatures)

    def signature(self, array: Array) -> Signature:
        # Dtypes widen and promote differently under `jax_enable_x64`.
        return array.shape, array.dtype, array.weak_type, jax.dtypes.canonicalize_dtype(int)

    def layout(self, name: str, signature: Signature) -> Layout:
        shape, dtype = Dimension.wrap(signature[0]), dtype_of_array(name, signature[1])
        return Layout.dense(shape, dtype, "xla")

    def sum_dtype(self, dtype: DType) -> DType:
        return as_dtype("dtype", jax.dtypes.canonicalize_dtype(super().sum_dtype(dtype).name))

    def promote(self, x: Operand, y: Operand) -> DType:
        with jax.numpy_dtype_promotion("standard"):  # A number beside a half type is a float32.
            return as_dtype("the promoted dtype", jnp.result_type(*map(_promotes_as, (x, y))))

    def check_writable(self, out: Array) -> None:
        raise TypeError("out is a JAX array, which can't be written; use the returned array")


def _check_unless_symbolic(function: Function, *key: Any) -> Entry | None:
    """The checks of symbolic extents add to the traced program, so they must run each time."""
    return None if has_symbols(key) else check_call(FRAMEWORK, function, *key)


def _as_jax_array(name: str, value: Any) -> Any:
    """As in JAX's own arithmetic, a NumPy array or scalar is a constant."""
    if stands_for_jax_array(value):
        return jnp.asarray(value.__jax_array__())
    if isinstance(value, np.ndarray | np.generic):
        value = as_ndarray(name, value)
        return jnp.asarray(value.astype(dtype_of_array(name, value.dtype).name, copy=False))
    return value


def _promotes_as(operand: Operand) -> Any:
    return operand.dtype.name if isinstance(operand, Layout) else operand


def _share_a_dtype(arrays: Sequence[Any]) -> bool:
    """Weak types change nothing among arrays of one dtype."""
    are_arrays = all(isinstance(a, jax.Array) and hasattr(a, "weak_type") for a in arrays)
    return are_arrays and len({array.dtype for array in arrays}) == 1


FRAMEWORK = Jax()
