"""Makes a replacement pass for the stock function, among those who look functions up."""

from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, MethodType
from typing import Any

from tessreduce._frameworks.torch import compat


class _Builtin(partial[Any]):
    """It equals the function that it wraps, so a table that is keyed by either finds both.

    Dynamo, FX passes and `__torch_function__` handlers have such tables, made at any time.
    """

    __wrapped__: Any

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__wrapped__", other) is self.__wrapped__ or other is self

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class _BuiltinMethod(_Builtin):
    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        return self if tensor is None else MethodType(self, tensor)


def as_builtin(replacement: Callable[..., Any], stock: Any, is_method: bool = False) -> Any:
    disguised = update_wrapper((_BuiltinMethod if is_method else _Builtin)(replacement), stock)
    compat.script_as(disguised, stock)
    return disguised


def as_method(replacement: Any, stock: Any) -> Any:
    """TorchScript compiles the source of the wrapped method, in the globals of its replacement.

    So the replacement may use only the variables of its closure.
    """
    code, defaults = replacement.__code__, replacement.__defaults__
    scope = getattr(stock, "__globals__", {})
    return update_wrapper(FunctionType(code, scope, None, defaults, replacement.__closure__), stock)
