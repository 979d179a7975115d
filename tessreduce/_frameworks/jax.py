"""JAX arrays and tracers. XLA owns their layout, memory and derivatives."""

from typing import Any

import jax
import jax.numpy as jnp

from .._core.arguments import as_dtype
from .._core.dtypes import FLOAT32, DType
from .._core.layout import Layout
from .._core.program import Array
from .base import Framework, Signature


class Jax(Framework):
    name = "JAX"

    def adopt_operands(self, x: Array, src: Array) -> tuple[Array, Array]:
        """Promotes as `jnp` does. A plain cast would turn a weak type into a strong one."""
        dtypes = as_dtype("x's dtype", x.dtype), as_dtype("src's dtype", src.dtype)
        if dtypes[0] == dtypes[1]:
            return x, src
        promoted = jnp.result_type(x, src)

        def promote(array: Array, dtype: DType, other: Array) -> Array:
            if array.dtype == promoted or (dtype.is_half and promoted == jnp.float32):
                return array
            return jnp.where(True, array, jnp.zeros_like(other, shape=()))

        return promote(x, dtypes[0], src), promote(src, dtypes[1], x)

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
        # `adopt_operands` has left equal dtypes, or made float32 the result's.
        return x.dtype if x.dtype == src.dtype else FLOAT32

    def check_writable(self, out: Array) -> None:
        raise TypeError("out is a JAX array, which can't be written; use the returned array")


FRAMEWORK = Jax()
