"""PyTorch tensors as plain memory. Autograd and tracing are served by `tessreduce._torch`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .._arguments import as_dtype
from .._dtypes import INT64, DType
from .._layout import VECTOR_BYTES, Layout, reach
from .base import Array, CudaFramework, Signature

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_memory(tensor: torch.Tensor) -> bool:
    """Whether `tensor`'s values lie at its address, and nothing is tracing what is done to them."""
    if is_dynamo_compiling() or type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
        return False
    try:
        # Autograd's lazy zeros have a null address. Sparse and transformed tensors have none.
        return not (_len_torch_dispatch_stack() or _is_tracing()) and tensor.data_ptr() != 0
    except RuntimeError:
        return False


class Torch(CudaFramework):
    name = "PyTorch"
    pointer = staticmethod(torch.Tensor.data_ptr)

    def is_plain(self, array: Array) -> bool:
        return is_memory(array) and not (
            (array.requires_grad and torch.is_grad_enabled())
            or forward_ad._current_level >= 0
            or _are_functorch_transforms_active()
        )

    def check_dense(self, name: str, array: Array) -> None:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{name} is a sparse or nested tensor; pass a dense one")

    def adopt(self, name: str, array: Array) -> Array:
        if array.is_conj() or array.is_neg():
            return array.resolve_conj().resolve_neg()
        return array

    def signature(self, array: Array) -> Signature:
        misalignment = array.data_ptr() % VECTOR_BYTES
        try:
            return array.shape, array.stride(), array.dtype, array.device, misalignment
        except RuntimeError:  # A nested tensor passes for plain memory, but has no shape.
            self.check_dense("an argument", array)
            raise

    def layout(self, name: str, signature: Signature) -> Layout:
        shape, strides, native, device, misalignment = signature
        dtype = as_dtype(f"{name}'s dtype", native)
        return Layout(tuple(shape), strides, dtype, str(device), misalignment)

    def native_dtype(self, dtype: DType) -> Any:
        return getattr(torch, dtype.name)

    def sum_dtype(self, dtype: DType) -> DType:
        return INT64

    def promote(self, x: Signature, src: Signature) -> DType:
        if x[2] == src[2]:
            return as_dtype("x's dtype", x[2])
        # A tensor with no axes has less say in torch's promotion than one with some.
        a, b = (torch.empty((0,) * len(s[0]), dtype=s[2], device="meta") for s in (x, src))
        return as_dtype("the promoted dtype", torch.result_type(a, b))

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.to(self.native_dtype(dtype))

    def check_writable(self, out: Array) -> None:
        self.check_dense("out", out)
        if out.is_conj() or out.is_neg():
            raise ValueError("out is a lazily conjugated or negated view; pass a tensor of its own")
        if out.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("out was made in inference mode; write to it there, or pass a clone")

    def mark_written(self, out: Array) -> None:
        torch.autograd.graph.increment_version(out)

    def allocator(self, layout: Layout) -> Callable[[], Array]:
        dtype, device = self.native_dtype(layout.dtype), torch.device(layout.device)
        return partial(
            torch.empty_strided, layout.shape, layout.strides, dtype=dtype, device=device
        )

    def memory_range(self, array: Array) -> tuple[int, int]:
        _, last = reach(array.shape, array.stride())
        return array.data_ptr(), array.data_ptr() + (last + 1) * array.element_size()

    def stream(self, device: int) -> int:
        # `torch.cuda.current_stream` builds an object, which costs as much as our launch.
        return torch._C._cuda_getCurrentRawStream(device)

    def scratch(self, nbytes: int, device: int) -> Array:
        return torch.empty(nbytes, dtype=torch.uint8, device=device)


TORCH = Torch()
