"""JAX arrays and tracers. XLA owns their layout, memory and derivatives."""

from typing import Any

import jax
import jax.numpy as jnp

from .._arguments import as_dtype
from .._dtypes import DType
from .._layout import Layout
from .base import Array, Framework, Signature


class Jax(Framework):
    name = "JAX"

    def signature(self, array: Array) -> Signature:
        # Dtypes widen and promote differently under `jax_enable_x64`.
        return array.shape, array.dtype, array.weak_type, jax.dtypes.canonicalize_dtype(int)

    def layout(self, name: str, signature: Signature) -> Layout:
        return Layout.dense(signature[0], as_dtype(f"{name}'s dtype", signature[1]), "xla")

    def native_dtype(self, dtype: DType) -> Any:
        return jnp.dtype(dtype.name)

    def sum_dtype(self, dtype: DType) -> DType:
        return as_dtype("dtype", jax.dtypes.canonicalize_dtype(super().sum_dtype(dtype).name))

    def promote(self, x: Signature, src: Signature) -> DType:
        a, b = (jax.ShapeDtypeStruct((), s[1], weak_type=s[2]) for s in (x, src))
        return as_dtype("the promoted dtype", jax.eval_shape(jnp.multiply, a, b).dtype)

    def check_writable(self, out: Array) -> None:
        raise TypeError("out is a JAX array, which can't be written; use the returned array")


JAX = Jax()
