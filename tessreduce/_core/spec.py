"""A stand-in for an array, to plan without memory or a GPU."""

import re
from dataclasses import dataclass
from typing import Any

from .arguments import Integers, as_dtype, as_integers, check_extents, too_large
from .errors import shown
from .layout import MAX_SIZE, dense_strides, known_size


@dataclass(frozen=True, init=False)
class ArraySpec:
    """Describes an array to `plan`: C-contiguous unless `element_strides` says otherwise.

    `dtype` is any framework's dtype, or its name. `device` is "cuda", "cuda:N" or "cpu".
    """

    __module__ = "tessreduce"

    shape: tuple[int, ...]
    dtype: str
    element_strides: tuple[int, ...]
    device: str

    def __init__(
        self,
        shape: Integers,
        dtype: Any = "float32",
        *,
        element_strides: Integers | None = None,
        device: str = "cuda",
    ) -> None:
        extents = as_integers("shape", shape)
        check_extents("shape", extents)
        if known_size(extents) > MAX_SIZE:
            raise too_large(f"shape {shown(extents)}")
        strides = dense_strides(extents)
        if element_strides is not None:
            strides = as_integers("element_strides", element_strides)
        if len(strides) != len(extents):
            raise ValueError(
                f"element_strides {shown(strides)} does not match shape {shown(extents)}; "
                "give one stride for each axis"
            )
        if any(abs(stride) >= 2**63 for stride in strides):
            raise ValueError(
                f"element_strides {shown(strides)} are too large; pass ones that fit in 64 bits"
            )
        if not re.fullmatch(r"cpu|cuda(:\d{1,9})?", str(device)):
            raise ValueError(f"device {shown(device)} is unknown; pass 'cuda', 'cuda:N' or 'cpu'")
        name = as_dtype("dtype", dtype).name
        vars(self).update(shape=extents, dtype=name, element_strides=strides, device=str(device))
