"""Puts the overrides into PyTorch while anyone holds them, and takes them out after."""

import inspect
import threading
import warnings
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from tessreduce._core.errors import brief
from tessreduce._frameworks.torch import compat

from .overrides import DETERMINISTIC_REPLICATE, OPERATORS, Override

BACKEND_KEY = "CUDA" if torch.version.cuda else None
"""Asking for a GPU would start CUDA, before a script has chosen its devices or forked."""

_OVERRIDES = *OPERATORS, DETERMINISTIC_REPLICATE
_LOCK = threading.RLock()
_holders: set[object] = set()
_installed = ExitStack()


def acquire(holder: object) -> None:
    with _LOCK:
        if not _holders and BACKEND_KEY:
            _installed.push(_install(BACKEND_KEY))
        _holders.add(holder)


def release(holder: object) -> None:
    with _LOCK:
        _holders.discard(holder)
        if not _holders:
            _installed.close()


def counts() -> dict[str, tuple[int, int]]:
    """Count each operator's calls that were ours, and those that stayed stock."""
    return {each.name.partition(".")[0]: (each.ours, each.stock) for each in _OVERRIDES}


def _install(key: str) -> ExitStack:
    """Each override goes in whole or not at all. Closing the result takes them all out."""
    failures = {}
    with ExitStack() as installed:
        for override in _OVERRIDES:
            install = _register_later if override.waits_for else _register
            install = _replace_function if override is DETERMINISTIC_REPLICATE else install
            try:
                with ExitStack() as undoing:
                    install(override, key, undoing)
                    installed.push(undoing.pop_all())
            except Exception as error:  # Another PyTorch may differ in any way.
                failures[override.name] = brief(error)
        if failures:
            warnings.warn(
                f"tessreduce leaves {', '.join(failures)} stock, as it can't safely override that "
                f"in PyTorch {torch.__version__}: {next(iter(failures.values()))}",
                RuntimeWarning,
                stacklevel=5,
            )
        return installed.pop_all()


def _register(override: Override, key: str, undoing: ExitStack) -> None:
    name, _, overload = override.name.partition(".")
    operator = getattr(getattr(torch.ops.aten, name), overload or "default")
    _check_arguments(override, compat.argument_names(operator))
    keys = {"backend": key, "autograd": f"Autograd{key}", "inference": "BackendSelect"}
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    undoing.callback(compat.unregister, library)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for level in override.levels:
            kernel = override.kernel(_stock_kernel(operator, keys[level]), level, key.lower())
            library.impl(operator, kernel, keys[level], with_keyset=True, allow_override=False)


def _register_later(override: Override, key: str, undoing: ExitStack) -> None:
    forward = override.waits_for
    assert forward
    with ExitStack() as trial:  # A failure must come now, to be in the one warning.
        _register(override, key, trial)

    def wake() -> None:
        with _LOCK:
            if forward.wake_gradient is wake:  # Another thread may have woken it, or undone all.
                forward.wake_gradient = None
                _register(override, key, later)

    later = undoing.enter_context(ExitStack())
    forward.wake_gradient = wake
    undoing.callback(setattr, forward, "wake_gradient", None)


def _stock_kernel(operator: Any, key: str) -> Any:
    if key != "BackendSelect":
        return torch.library.get_kernel(operator, key).call_boxed
    # Only a call that skips autograd gets to this key, and stock has nothing there.
    return lambda keys, *arguments, **named: operator.redispatch(
        keys.remove(keys.highestPriorityTypeId()), *arguments, **named
    )


def _replace_function(override: Override, key: str, undoing: ExitStack) -> None:
    module = compat.decompositions()
    stock = getattr(module, override.name)
    _check_arguments(override, ", ".join([*inspect.signature(stock).parameters][:2]))
    kernel = override.kernel(lambda keys, *arguments: stock(*arguments), "autograd", key.lower())

    @wraps(stock)
    def replacement(x: Tensor, padding: Any, **named: Any) -> Any:
        is_plain = type(padding) in (tuple, list) and all(type(each) is int for each in padding)
        if named or not is_plain:
            return stock(x, padding, **named)
        return kernel(None, x, padding)

    compat.hide_from_dynamo(replacement)
    setattr(module, override.name, replacement)
    undoing.callback(setattr, module, override.name, stock)


def _check_arguments(override: Override, found: str) -> None:
    if found != override.arguments:
        raise TypeError(f"{override.name} takes ({found}), not ({override.arguments})")
