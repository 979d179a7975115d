"""Integers that a tracer knows only as expressions, such as the extents of a dynamic shape.

The checks are written for `int`. A `Symbol` passes through them too, because it answers every
comparison, where a tracer's own integer would raise an error.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

T = TypeVar("T")
Relation: TypeAlias = Callable[[Any, Any], Any]
"""Such as `operator.le`."""


def is_symbolic(value: Any) -> bool:
    """Whether it is PyTorch's or JAX's own symbolic integer."""
    return type(value).__name__ in ("SymInt", "_DimExpr")


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """A method, and its reflection."""
    return (
        lambda self, other: self.wrap(operation(self.value, unwrap(other))),
        lambda self, other: self.wrap(operation(unwrap(other), self.value)),
    )


class Symbol(ABC):
    """`==`, `<=` and `>=` hold only if the tracer can tell that they do.

    Integers that are not known to be equal count as different, for `!=`, `<` and `>` alike.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @staticmethod
    @abstractmethod
    def decide(relation: Relation, a: Any, b: Any) -> bool | None:
        """None if the tracer can't tell."""

    @staticmethod
    @abstractmethod
    def defer(relation: Relation, a: Any, b: Any) -> bool:
        """Has the traced program check it when it runs. False if the tracer has no way to."""

    @staticmethod
    @abstractmethod
    def maximum(a: Any, b: Any) -> Any: ...

    @classmethod
    def wrap(cls, tree: T) -> T:
        """With a symbol for each symbolic integer, in tuples and lists at any depth."""
        return _map_leaves(lambda leaf: cls(leaf) if is_symbolic(leaf) else leaf, tree)

    @classmethod
    def apply(cls, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function of integers on arguments that may hold symbolic ones."""
        wrapped = cls.wrap(arguments)
        return function(*arguments) if wrapped is arguments else unwrap(function(*wrapped))

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __neg__(self) -> Any:
        return self.wrap(-self.value)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __eq__(self, other: object) -> bool:
        return bool(self.decide(operator.eq, self.value, unwrap(other)))

    def __le__(self, other: Any) -> bool:
        return bool(self.decide(operator.le, self.value, unwrap(other)))

    def __ge__(self, other: Any) -> bool:
        return bool(self.decide(operator.ge, self.value, unwrap(other)))

    def __lt__(self, other: Any) -> bool:
        answer = self.decide(operator.lt, self.value, unwrap(other))
        return self <= other if answer is None else answer

    def __gt__(self, other: Any) -> bool:
        answer = self.decide(operator.gt, self.value, unwrap(other))
        return self >= other if answer is None else answer

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return int(self.value)

    def __repr__(self) -> str:
        return str(self.value)


def unwrap(tree: T) -> T:
    """The inverse of `Symbol.wrap`."""
    return _map_leaves(lambda leaf: leaf.value if isinstance(leaf, Symbol) else leaf, tree)


def deferred(relation: Relation, a: int, b: int) -> bool:
    """For a requirement that is not known to hold: whether the traced program will check it."""
    symbol = next((each for each in (a, b) if isinstance(each, Symbol)), None)
    if symbol is None or symbol.decide(relation, *unwrap((a, b))) is not None:
        return False
    return symbol.defer(relation, *unwrap((a, b)))


def at_least(least: int, value: int) -> int:
    """`max`, which for a symbol is an expression."""
    if isinstance(value, Symbol):
        return cast(int, value.wrap(value.maximum(value.value, least)))
    return max(value, least)


def _map_leaves(function: Callable[[Any], Any], tree: T) -> T:
    """What has no changed leaf stays the same object."""
    if not isinstance(tree, tuple | list):
        return cast(T, function(tree))
    branches = [_map_leaves(function, branch) for branch in tree]
    if all(map(operator.is_, branches, tree)):
        return tree
    make = getattr(tree, "_make", tuple if isinstance(tree, tuple) else list)
    return cast(T, make(branches))
