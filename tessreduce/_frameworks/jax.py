"""JAX arrays and tracers. XLA owns their layout, memory and derivatives."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from .._backends.xla.symbolic import Dimension
from .._core.arguments import as_dtype
from .._core.checks import Function
from .._core.dtypes import DType
from .._core.layout import Layout
from .._core.program import Array
from .base import Entry, Framework, Signature


class Jax(Framework):
    name = "JAX"

    def adopt_operands(self, operands: Mapping[str, Array]) -> list[Array]:
        """A weak type gives way as in `jnp`. A plain cast would turn it into a strong one."""
        arrays = list(operands.values())
        dtypes = {as_dtype(f"{name}'s dtype", array.dtype) for name, array in operands.items()}
        if len(dtypes) == 1 or not any(array.weak_type for array in arrays):
            return arrays
        # It has the promoted type.
        zero: Array = sum((jnp.zeros_like(a, shape=()) for a in arrays), False)
        return [jnp.where(True, a, zero) if a.weak_type or zero.weak_type else a for a in arrays]

    def new_entry(self, function: Function, options: tuple[Any, ...], signatures: Any) -> Entry:
        return super().new_entry(function, *Dimension.wrap((options, signatures)))

    def signature(self, array: Array) -> Signature:
        # Dtypes widen and promote differently under `jax_enable_x64`.
        return array.shape, array.dtype, array.weak_type, jax.dtypes.canonicalize_dtype(int)

    def layout(self, name: str, signature: Signature) -> Layout:
        return Layout.dense(signature[0], as_dtype(f"{name}'s dtype", signature[1]), "xla")

    def native_dtype(self, dtype: DType) -> Any:
        return jnp.dtype(dtype.name)

    def sum_dtype(self, dtype: DType) -> DType:
        return as_dtype("dtype", jax.dtypes.canonicalize_dtype(super().sum_dtype(dtype).name))

    def promote(self, x: Layout, src: Layout) -> DType:
        return as_dtype("the promoted dtype", jnp.result_type(x.dtype.name, src.dtype.name))

    def check_writable(self, out: Array) -> None:
        raise TypeError("out is a JAX array, which can't be written; use the returned array")


FRAMEWORK = Jax()
