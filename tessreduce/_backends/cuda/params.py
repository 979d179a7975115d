"""Packs a kernel's parameters by name, as its CUDA source declares them.

The source is their only declaration. A missing or unknown name, or an array of the wrong length, is
an error here, and a field that this file failed to read is one when the kernel compiles.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from .kernels import source_files

_STRUCT = re.compile(r"^struct (\w+) \{$(.*?)^\};", re.MULTILINE | re.DOTALL)
_FIELDS = re.compile(r"^  (?:const )?(\w+)\*? ([\w\[\], ]+);", re.MULTILINE)
_NAME = re.compile(r"(\w+)(?:\[(\w+)\])?")


class Struct(dict[str, Any]):
    """A value for each field of a CUDA struct. One with a single field is given as that alone."""


class Field(NamedTuple):
    name: str
    type: str
    length: str
    """The compile-time constant that holds an array's length. Empty for any other field."""


@cache
def declarations(kernel: str) -> dict[str, tuple[Field, ...]]:
    """The fields of each struct that a kernel's source can see."""
    files = source_files()
    headers = [text for name, text in files.items() if name.endswith(".cuh")]
    return {
        struct: tuple(
            Field(name, kind, length)
            for kind, names in _FIELDS.findall(body)
            for name, length in _NAME.findall(names)
        )
        for struct, body in _STRUCT.findall("\n".join([*headers, files[f"{kernel}.cu"]]))
    }


def in_order(fields: tuple[Field, ...], values: Mapping[str, Any]) -> list[Any]:
    try:
        if len(values) == len(fields):
            return [values[field[0]] for field in fields]
    except KeyError:
        pass
    raise TypeError(f"got {[*values]} for a struct of {[field.name for field in fields]}")


def flatten(kernel: str, params: Struct, constants: Mapping[str, Any], bits: int) -> list[int]:
    """The kernel's `Params`, as one integer for each `Index` in it."""
    structs = declarations(kernel)
    words: list[int] = []

    def add(kind: str, value: Any) -> None:
        fields = structs[kind]
        if kind == "FastDivmod":
            value = fast_divmod(value, bits)
        values = in_order(fields, value) if len(fields) > 1 else [value]
        for (name, kind, length), given in zip(fields, values):
            if length and len(given) != constants[length]:
                raise TypeError(f"got {len(given)} values for {kind} {name}[{constants[length]}]")
            if kind == "Index":
                words.extend(given if length else (given,))
            else:
                for each in given if length else (given,):
                    add(kind, each)

    add("Params", params)
    return words


def count_words(kernel: str, constants: Mapping[str, Any], kind: str = "Params") -> int:
    if kind == "Index":
        return 1
    return sum(
        count_words(kernel, constants, field.type)
        * (constants[field.length] if field.length else 1)
        for field in declarations(kernel)[kind]
    )


def fast_divmod(divisor: int, bits: int) -> Struct:
    """Exact for numerators below `2 ** (bits - 1)`. A kernel never divides by a divisor of 0."""
    divisor = divisor or 1
    shift = (divisor - 1).bit_length()
    multiplier = (((1 << shift) - divisor) << bits) // divisor + 1
    return Struct(divisor=divisor, multiplier=multiplier, shift=shift)
