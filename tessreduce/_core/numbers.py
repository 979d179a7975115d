"""Python numbers that stand for arrays. They take their precision from the other operands."""

from typing import Any

import numpy as np

from .dtypes import DType, accumulator
from .errors import shown

NUMBER_TYPES: tuple[Any, ...] = bool, int, float, complex
_KINDS = "bool", "integer", "float", "complex"
"""Both tuples go from the lowest kind to the highest."""

_MOST_FLOAT32 = float(np.finfo(np.float32).max)


def holds(dtype: DType, number_type: type) -> bool:
    """Return whether the number is of the dtype's kind, or of a lower one."""
    return NUMBER_TYPES.index(number_type) <= _KINDS.index(dtype.kind)


def number_type_of(dtype: DType) -> Any:
    return NUMBER_TYPES[_KINDS.index(dtype.kind)]


def dtype_to_hold(promoted: DType, result: DType) -> DType:
    """A number is held in the dtype of the arithmetic, so it is never rounded to a half type."""
    if promoted.kind in ("bool", "integer"):
        return promoted
    return accumulator(promoted, result)


def dtype_beside(name: str, number_type: type, array: str, dtype: DType) -> DType:
    """Return the dtype that holds a number which does not promote the array that it goes with."""
    if not holds(dtype, number_type):
        raise TypeError(
            f"{name} is a Python {number_type.__name__} but {array} has dtype {dtype}; "
            f"pass a number of {array}'s kind, or cast {array}"
        )
    return dtype_to_hold(dtype, dtype)


def fitted(name: str, number: Any, dtype: DType) -> Any:
    """Return the number in the kind and range of `dtype`. A traced number is left as it is."""
    if type(number) not in NUMBER_TYPES:
        return number
    if type(number) is float and dtype.kind == "float" and abs(number) <= _MOST_FLOAT32:
        return number
    try:
        with np.errstate(over="ignore"):  # A float becomes infinite, as in any arithmetic.
            return np.array(number, dtype.name).item()
    except OverflowError:
        raise ValueError(
            f"{name} is {shown(number)}, which {dtype} can't hold; cast the array to a wider type"
        ) from None
