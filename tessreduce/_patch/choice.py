"""Sends each call of a replaced function our way or to stock, by its arguments alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from tessreduce._core.errors import BackendError, Declined, warn_once
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.compat import is_deterministic, is_traced
from tessreduce._frameworks.torch.tensors import TENSORS, has_tangent
from tessreduce._runtime.cuda import why_no_kernels

from . import compiling, state, tuning
from .ledger import OURS, OURS_COMPILED, SMALL_CALLS, TOO_SMALL, count
from .rules.rule import Call, Rule

DEVICE_TYPE = "cuda"
WOULD_TAKE = "not on a GPU, where it would be ours"

_PLAIN = Tensor, torch.nn.Parameter


def intercept(rule: Rule, stock: Callable[..., Any], is_method: bool = False) -> Any:
    """Return the function to put in the place of `stock`. `is_method` means one of `Tensor`."""
    worth_of, position, is_unrepeatable = rule.worth, rule.position, rule.is_unrepeatable
    name, small_calls = rule.name, SMALL_CALLS[rule.name]

    def replacement(*args: Any, **kwargs: Any) -> Any:
        """Most calls stay stock at a glance, which must cost them under a microsecond."""
        if is_dynamo_compiling():
            return rule.in_graph(stock, *args, **kwargs)
        x = args[position] if args else kwargs.get("input")
        stays = False
        if has_torch_function_unary(x):
            stays = is_method  # `__torch_function__` calls this again, and it is counted then.
        elif type(x) in _PLAIN:
            try:
                worth = worth_of(*args, **kwargs)  # It is no float where a tracer has the sizes.
                if type(worth) is float:
                    if stays := worth < 1.0 and not (is_unrepeatable and is_deterministic()):
                        for tally in small_calls:
                            if worth > tally.size:
                                tally.keep(x, worth)
                            tally.calls += 1
                elif stays := type(worth) is str and not is_traced():
                    count((name, worth, None), x)
            except Exception:  # These arguments are for the stock function to judge.
                stays = True
        if stays or (result := _try_ours(rule, x, args, kwargs)) is None:
            return stock(*args, **kwargs)
        return result

    compat.hide_from_dynamo(replacement)
    return replacement


def _try_ours(rule: Rule, x: Any, args: tuple[Any, ...], kwargs: Any) -> Tensor | None:
    """Count the call, and return its result if it is ours."""
    if not isinstance(x, Tensor) or compat.is_jit_tracing():
        return None
    in_graph = compat.is_in_graph(x)
    if (in_graph and not compiling.may_compile(x)) or not compat.is_strided(x):
        return None
    result = None
    try:
        result = _choose(rule, x, in_graph, args, kwargs).run()
        outcome = OURS_COMPILED if in_graph else OURS
    except Declined as reason:
        outcome = str(reason)
    except (TypeError, ValueError, BackendError):
        outcome = "its arguments are wrong, or of a kind that we lack"
    with compat.without_torch_function():
        if not in_graph:
            count((rule.name, outcome, (x.shape, x.dtype)), x)
        elif example := compat.example_in_dynamo(x):
            count((rule.name, outcome, (example[0].shape, x.dtype)), example[0])
    return result


def _choose(rule: Rule, x: Tensor, in_graph: bool, args: tuple[Any, ...], kwargs: Any) -> Call:
    """Return our form of the call, or raise `Declined` with the reason for leaving it stock."""
    if rule.name not in state.names_taken():
        raise Declined("excluded")
    must = rule.is_unrepeatable and is_deterministic()
    if not in_graph:
        if compat.is_intercepted(x) or (compat.count_dispatch_modes() and not must):
            raise Declined("a tensor subclass or a mode handles the call")
        if type(x) not in _PLAIN:  # Its `__torch_function__` is waiting for a plain result.
            args = tuple([x.as_subclass(Tensor) if each is x else each for each in args])
    if type(worth := rule.worth(*args, **kwargs)) is str:
        raise Declined(worth)
    is_transformed = not in_graph and (compat.is_functorch_active() or has_tangent(x))
    least = tuning.TUNING.transformed_cost if is_transformed else 1
    if not (must or compat.holds_in_example(worth >= least)):
        raise Declined(TOO_SMALL)
    if x.is_conj() or x.is_neg():
        raise Declined("its input is a lazily conjugated or negated view")
    call = rule.plan(*args, **kwargs)
    if in_graph and not call.beats_inductor:
        raise Declined("the compiler fuses it with its neighbours")
    if call.operator and compat.is_overridden(call.operator):
        raise Declined("another library has overridden its operator")
    _check_device(x)
    return call


def _check_device(x: Tensor) -> None:
    if x.device.type != DEVICE_TYPE:
        raise Declined(WOULD_TAKE)
    if x.is_cuda and TENSORS.is_rocm:
        raise Declined("our kernels need an NVIDIA GPU")
    if x.is_cuda and (reason := why_no_kernels(x.get_device())):
        # Stock kernels are faster than our fallback.
        warn_once(f"tessreduce leaves PyTorch's operations stock: {reason}")
        raise Declined(reason)
