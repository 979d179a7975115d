"""The dtype of a call's result, by its framework's own rules."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

from .dtypes import FLOAT32, DType
from .layout import Layout
from .numbers import NUMBER_TYPES

Operand: TypeAlias = Layout | type
"""An operand is an array, or the type of a Python number."""


class Promotion(Protocol):
    def sum_dtype(self, dtype: DType) -> DType:
        """Return the dtype that the framework's `sum` widens an integer type to."""

    def promote(self, x: Operand, y: Operand) -> DType:
        """Return the dtype of `x * y`."""


def promoted_dtypes(
    promotion: Promotion, operands: Mapping[str, Operand], asked: DType | None
) -> tuple[DType, DType]:
    """Return the result's dtype, and the one that the operands promote to."""
    promoted = _promoted(promotion, *without_float8(operands, asked))
    return result_dtype(promoted, asked), promoted


def result_dtype(promoted: DType, asked: DType | None) -> DType:
    if asked and (asked.kind != promoted.kind or asked.is_float8):
        raise TypeError(
            f"dtype is {asked} but the operands promote to {promoted}; "
            f"use a {kind_of_result(promoted)}, or cast an operand"
        )
    return asked or promoted


def without_float8(operands: Mapping[str, Operand], asked: DType | None) -> list[Operand]:
    """No library promotes a float8 type. Here it defers to a wider array, or else to `asked`."""
    arrays = {name: each for name, each in operands.items() if isinstance(each, Layout)}
    check_arithmetic(**arrays)
    narrow = {name: each for name, each in arrays.items() if each.dtype.is_float8}
    if not narrow:
        return [*operands.values()]
    others = [each.dtype for name, each in arrays.items() if name not in narrow]
    partners = [dtype for dtype in others if dtype.kind in ("float", "complex")]
    if not (partners or asked):
        first = next(iter(narrow))
        raise needs_dtype(first, narrow[first].dtype)
    stand_in = min(partners, key=lambda dtype: dtype.size, default=FLOAT32)
    stand_ins = {name: each._replace(dtype=stand_in) for name, each in narrow.items()}
    return [*{**operands, **stand_ins}.values()]


def _promoted(promotion: Promotion, x: Operand, y: Operand, *bias: Operand) -> DType:
    """Return the dtype of `x * y`, or of `x * y + bias`."""
    product = promotion.promote(x, y)
    if not bias:
        return product
    shapes = [each.shape for each in (x, y) if isinstance(each, Layout)]
    if not shapes:  # A product of numbers is a number, of the higher kind.
        return promotion.promote(max(x, y, key=NUMBER_TYPES.index), *bias)
    return promotion.promote(Layout.dense((1,) * max(map(len, shapes)), product, "cpu"), *bias)


def check_arithmetic(**arrays: Layout | None) -> None:
    for name, layout in arrays.items():
        if layout and layout.dtype.kind == "opaque":
            raise TypeError(
                f"{name} has dtype {layout.dtype}, which can only be copied; "
                "cast it to a standard float, complex or integer type"
            )


def kind_of_result(dtype: DType) -> str:
    return f"{dtype.kind} type" + " of 16 bits or more" * (dtype.kind == "float")


def needs_dtype(name: str, dtype: DType) -> TypeError:
    return TypeError(
        f"{name} has dtype {dtype}, which no result can have; pass dtype, such as 'bfloat16'"
    )
