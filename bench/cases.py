"""The problems to time, as plain data."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

Shape = tuple[int, ...]

ITEMSIZE = {"float32": 4, "bfloat16": 2, "float16": 2, "float64": 8, "complex64": 8}
WORKLOADS, MID_SIZE = (
    {each["name"]: each for each in json.loads(Path(__file__).with_name(file).read_text())}
    for file in ("workloads.json", "mid-size.json")
)


@dataclass(frozen=True)
class Case:
    """A gradient of shape `grad`, to be summed to the shape `src` of the same rank."""

    name: str
    grad: Shape
    src: Shape
    dtype: str = "float32"
    strides: Shape | None = None  # in elements; None is C order
    start: int = 0  # elements from an aligned address to the first one

    @property
    def element_strides(self) -> Shape:
        return self.strides or contiguous_strides(self.grad)

    @property
    def span(self) -> int:
        """The length of the shortest buffer that holds the gradient."""
        steps = zip(self.grad, self.element_strides, strict=True)
        return self.start + sum((extent - 1) * stride for extent, stride in steps) + 1

    @property
    def grad_bytes(self) -> int:
        return math.prod(self.grad) * ITEMSIZE[self.dtype]

    @property
    def src_bytes(self) -> int:
        return math.prod(self.src) * ITEMSIZE[self.dtype]

    @property
    def copies(self) -> int:
        """The most terms in the sum of any one source element."""
        return math.prod(math.ceil(d / s) for d, s in zip(self.grad, self.src, strict=True))

    def scaled(self, factor: int) -> "Case":
        """The same case with a longer first axis: more samples if it is kept, else more tiles."""
        grad = (self.grad[0] * factor, *self.grad[1:])
        src = (grad[0], *self.src[1:]) if self.src[0] >= self.grad[0] else self.src
        return replace(self, grad=grad, src=src)


def contiguous_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def workload_cases(names: Sequence[str], dtypes: Sequence[str]) -> list[Case]:
    return [
        Case(
            w["name"], tuple(w["grad"]), tuple(w["src"]), dtype, tuple(w.get("strides", ())) or None
        )
        for w in ((WORKLOADS | MID_SIZE)[name] for name in names)
        for dtype in dtypes
    ]
