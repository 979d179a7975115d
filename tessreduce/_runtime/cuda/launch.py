"""One kernel launch as plain data: which variant to compile, and its arguments by name."""

from array import array
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, Self

from tessreduce._core.dtypes import DType
from tessreduce._core.program import Summary

from .params import Struct, Structs, declarations, leaves, packer


class Variant(NamedTuple):
    """Everything that is fixed when a kernel is compiled."""

    package: str
    """The Python package that holds the file `{kernel}.cu`, and a `types.cuh` for its constants."""
    kernel: str
    index_bits: int
    constants: tuple[tuple[str, Any], ...]
    """Each C++ name with its value: a dtype, enumerator, bool, int, or named tuple for a struct."""

    @property
    def structs(self) -> Structs:
        return declarations(self.package, self.kernel)

    def source(self) -> str:
        words = leaves(self.structs, dict(self.constants))
        count = sum(3 if leaf.is_divisor else 1 for leaf in words)
        pointers = len(self.structs["Arrays"])
        lines = [
            '#include "types.cuh"',
            f"using Index = {'int' if self.index_bits == 32 else 'long long'};",
            *(_declaration(name, value) for name, value in self.constants),
            f'#include "{self.kernel}.cu"',
            f"static_assert(sizeof(Params) == {count} * sizeof(Index));",
            f"static_assert(sizeof(Arrays) == {pointers} * sizeof(void*));",
        ]
        return "\n".join(lines) + "\n"


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, int]
    threads: int
    arrays: Mapping[str, str | None]
    """For each pointer in the kernel's `Arrays`, the program's name for its array, if any."""
    params: Struct
    bytes_read: int
    bytes_written: int
    shared_bytes: int = 0
    clustered: bool = False
    """Whether each column of the grid is a cluster."""
    is_dependent: bool = False
    """Whether it may start before the last launch has ended: a programmatic dependent launch."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        return self._replace(arrays={k: v and names.get(v, v) for k, v in self.arrays.items()})

    def in_clusters_of(self, blocks: int) -> Self:
        """Return the same work in smaller clusters. A kernel that uses clusters overrides this."""
        raise NotImplementedError

    def packed_arrays(self) -> tuple[str | None, ...]:
        return tuple([self.arrays[field.name] for field in self.variant.structs["Arrays"]])

    def packed_params(self) -> "array[int]":
        return self.packed().params()

    def packed(self) -> "PackedLaunch":
        variant = _first_equal(self.variant)
        return PackedLaunch(
            variant,
            self.grid,
            self.threads,
            self.packed_arrays(),
            _packer(variant)(self.params),
            self.shared_bytes,
            self if self.clustered else None,
            self.is_dependent,
        )

    def summary(self) -> Summary:
        threads = f"{self.grid[0] * self.grid[1]:,} x {self.threads} threads"
        return Summary(self.variant.kernel, threads, self.bytes_read + self.bytes_written)


class PackedLaunch(NamedTuple):
    """A launch as the driver loads it, with its arguments in the kernel's own order."""

    variant: Variant
    grid: tuple[int, int]
    threads: int
    arrays: tuple[str | None, ...]
    words: tuple[int, ...]
    shared_bytes: int
    clustered: Launch | None
    """A launch in clusters is kept, since the driver may have room only for smaller ones."""
    is_dependent: bool

    def packed(self) -> Self:
        return self

    def params(self) -> "array[int]":
        return array("I" if self.variant.index_bits == 32 else "Q", self.words)


@cache
def _first_equal(variant: Variant) -> Variant:
    """A template always follows a plan, so for a variant with variables this finds a plain one."""
    return variant


@cache
def _packer(variant: Variant) -> Callable[[Struct], tuple[int, ...]]:
    return packer(variant.structs, dict(variant.constants), variant.index_bits)


def _declaration(name: str, value: Any) -> str:
    if isinstance(value, DType):
        return f"using {name} = {value};"
    return f"constexpr auto {name} = {_literal(value)};"


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{type(value).__name__}{{{', '.join(map(_literal, value))}}}"
    return value if isinstance(value, str) else str(value).lower()
