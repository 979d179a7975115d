"""Integers that a tracer knows only as expressions, such as the extents of a dynamic shape.

The checks are written for `int`. A `Symbol` passes through them too, because it answers every
comparison, where a tracer's own integer would raise an error.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from .dtypes import DType

T = TypeVar("T")
Relation: TypeAlias = Callable[[Any, Any], Any]
"""A relation is a comparison, such as `operator.le`."""
Condition: TypeAlias = Callable[..., Any]
"""A condition on integers uses only arithmetic, `==`, `<=`, `>=`, `&` and `|`, so that it also
takes symbols, and arrays with no axes."""

TYPICAL_EXTENT = 2**13


def is_symbolic(value: Any) -> bool:
    """Return whether it is PyTorch's or JAX's own symbolic integer."""
    return type(value).__name__ in ("SymInt", "_DimExpr")


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return the method for an operator, and the reflected one."""
    return (
        lambda self, other: self.wrap(operation(self.value, unwrap(other))),
        lambda self, other: self.wrap(operation(unwrap(other), self.value)),
    )


class Symbol(ABC):
    """The checks take a symbol for an `int`. Each tracer has a subclass.

    `==`, `<=` and `>=` hold only if the tracer can tell that they do, so rules are written with
    those. `<` and `>` are for choosing a memory order, and fall back on typical values.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @staticmethod
    @abstractmethod
    def decide(relation: Relation, a: Any, b: Any) -> bool | None:
        """Return None if the tracer can't tell whether the relation holds."""

    @staticmethod
    @abstractmethod
    def defer(relation: Relation, a: Any, b: Any) -> bool:
        """Make the traced program check the relation. Returns False if it must be proved."""

    @classmethod
    @abstractmethod
    def forbid(cls, condition: Condition, values: Sequence[Any], message: str) -> bool:
        """Return whether it is known to hold. If not, the program refuses sizes where it does."""

    @staticmethod
    @abstractmethod
    def maximum(a: Any, b: Any) -> Any: ...

    @staticmethod
    @abstractmethod
    def typical(value: Any) -> int:
        """Return its value if every unknown is `TYPICAL_EXTENT`."""

    @classmethod
    def wrap(cls, tree: T) -> T:
        """Return the tree with a symbol in the place of each symbolic integer."""
        return map_leaves(lambda leaf: cls(leaf) if is_symbolic(leaf) else leaf, tree)

    @classmethod
    def apply(cls, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function of integers on arguments that may hold symbolic ones."""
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
        return self._guess(operator.lt, unwrap(other))

    def __gt__(self, other: Any) -> bool:
        return self._guess(operator.gt, unwrap(other))

    def _guess(self, relation: Relation, other: Any) -> bool:
        answer = self.decide(relation, self.value, other)
        return relation(self.typical(self.value), self.typical(other)) if answer is None else answer

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return int(self.value)

    def __repr__(self) -> str:
        return str(self.value)


def symbols_in(tree: Any) -> Iterator[Any]:
    """Yield the symbolic integers, wrapped or not, in tuples, lists and dataclasses."""
    if (branches := branches_of(tree)) is not None:
        for branch in branches:
            yield from () if type(branch) is int else symbols_in(branch)
    elif is_symbolic(value := tree.value if isinstance(tree, Symbol) else tree):
        yield value


def has_symbols(tree: Any) -> bool:
    return any(True for _ in symbols_in(tree))


def unwrap(tree: T) -> T:
    return map_leaves(lambda leaf: leaf.value if isinstance(leaf, Symbol) else leaf, tree)


def deferred(relation: Relation, a: int, b: int) -> bool:
    """Return whether the traced program will check a requirement that is not known to hold."""
    symbol = next((each for each in (a, b) if isinstance(each, Symbol)), None)
    if symbol is None or symbol.decide(relation, *unwrap((a, b))) is not None:
        return False
    return symbol.defer(relation, *unwrap((a, b)))


def is_refused(condition: Condition, numbers: Sequence[int], message: str) -> bool:
    """Return whether the condition holds now. If it does later, the program raises `message`."""
    symbol = next((each for each in numbers if isinstance(each, Symbol)), None)
    if symbol is None:
        return bool(condition(*numbers))
    return symbol.forbid(condition, unwrap(numbers), message)


def at_least(least: int, value: int) -> int:
    """Return the greater of the two, which for a symbol may be an expression."""
    if value >= least:
        return value
    if isinstance(value, Symbol):
        return cast(int, value.wrap(value.maximum(value.value, least)))
    return least


def branches_of(tree: Any) -> Sequence[Any] | None:
    """Return the parts of a tuple, a list or a dataclass, and None for a leaf such as a dtype."""
    if isinstance(tree, (tuple, list)):
        return None if type(tree) is DType else tree
    names = getattr(type(tree), "__match_args__", None)  # A dataclass lists its fields there.
    return None if names is None else [getattr(tree, name) for name in names]


def leaves_of(tree: Any) -> list[Any]:
    branches = branches_of(tree)
    return [tree] if branches is None else [leaf for each in branches for leaf in leaves_of(each)]


def map_leaves(function: Callable[[Any], Any], tree: T) -> T:
    """A tree in which no leaf changes is returned as the same object."""
    if (branches := branches_of(tree)) is None:
        return cast(T, function(tree))
    mapped = [map_leaves(function, branch) for branch in branches]
    if all(map(operator.is_, mapped, branches)):
        return tree
    make: Any = type(tree)
    return cast(T, make(*mapped) if hasattr(make, "__match_args__") else tuple(mapped))
