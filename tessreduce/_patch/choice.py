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
from tessreduce._frameworks.torch.tensors import TENSORS
from tessreduce._runtime.cuda import why_no_kernels

from . import compiling, state, tuning
from .ledger import OURS, OURS_COMPILED, SMALL_CALLS, TOO_SMALL, count
from .rules.rule import Call, Rule

DEVICE_TYPE = "cuda"

_PLAIN = Tensor, torch.nn.Parameter

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Choose = Callable[[Rule, Tensor, Arguments], Call]
"""It gives our form of a call, or raises `Declined` with the reason for leaving it stock."""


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
        if stays or (result := _try_ours(rule, x, (args, kwargs))) is None:
            return stock(*args, **kwargs)
        return result

    compat.hide_from_dynamo(replacement)
    return replacement


def _try_ours(rule: Rule, x: Any, arguments: Arguments) -> Any:
    """Count the call, and return its result if it is ours. Exports and traces are not counted."""
    if type(x) in _PLAIN and not (has_torch_function_unary(x) or is_traced()):
        if not _is_dense(x):
            return None
        result, outcome = _attempt(_choose_eagerly, rule, x, arguments)
        count((rule.name, outcome or OURS, (x.shape, x.dtype)), x)
        return result
    if not isinstance(x, Tensor) or compat.is_jit_tracing():
        return None
    with compat.without_torch_function():
        in_graph = compat.is_in_graph(x)
        if not _is_dense(x) or (in_graph and not compiling.may_compile(x)):
            return None
    result, outcome = _attempt(
        _choose_in_graph if in_graph else _choose_if_unseen, rule, x, arguments
    )
    with compat.without_torch_function():
        if (seen := compat.example_in_dynamo(x) if in_graph else x) is not None:
            ours = OURS_COMPILED if in_graph else OURS
            count((rule.name, outcome or ours, (seen.shape, seen.dtype)), seen)
    return result


def _is_dense(x: Tensor) -> bool:
    return x.layout is torch.strided and not x.is_nested


def _attempt(choose: Choose, rule: Rule, x: Tensor, arguments: Arguments) -> tuple[Any, str]:
    """Return our result, or else the reason why there is none."""
    if rule.name not in state.names_taken():
        return None, "excluded"
    try:
        call = choose(rule, x, arguments)
        if compat.is_overridden(call.operator):
            return None, "another library has overridden its operator"
        _check_device(x)
        return call.run(), ""
    except Declined as reason:
        return None, str(reason)
    except (TypeError, ValueError, BackendError):
        return None, "its arguments are wrong, or of a kind that we lack"


def _choose_eagerly(rule: Rule, x: Tensor, arguments: Arguments) -> Call:
    is_transformed = compat.is_functorch_active()
    if not is_transformed and compat.is_dual(x):
        if not compat.is_forward_mode_active():  # Our functions would not look for the tangent.
            raise Declined("a compiled graph gave it a tangent")
        is_transformed = True
    return _plan(rule, x, arguments, tuning.TUNING.transformed_cost if is_transformed else 1)


def _choose_if_unseen(rule: Rule, x: Tensor, arguments: Arguments) -> Call:
    """A subclass or a mode that handles the call must see the stock one, if that will do."""
    if compat.is_intercepted(x) or (compat.count_dispatch_modes() and not _is_needed(rule)):
        raise Declined("a tensor subclass or a mode handles the call")
    # A subclass's `__torch_function__` has made this call, and will wrap the result.
    plain, (args, kwargs) = x if type(x) in _PLAIN else x.as_subclass(Tensor), arguments
    return _choose_eagerly(rule, plain, (tuple(plain if a is x else a for a in args), kwargs))


def _choose_in_graph(rule: Rule, x: Tensor, arguments: Arguments) -> Call:
    if not (call := _plan(rule, x, arguments, 1)).beats_inductor:
        raise Declined("the compiler fuses it with its neighbours")
    return call


def _plan(rule: Rule, x: Tensor, arguments: Arguments, least_worth: int) -> Call:
    args, kwargs = arguments
    if type(worth := rule.worth(*args, **kwargs)) is str:
        raise Declined(worth)
    if not (compat.holds_in_example(worth >= least_worth) or _is_needed(rule)):
        raise Declined(TOO_SMALL)
    if x.is_conj() or x.is_neg():
        raise Declined("its input is a lazily conjugated or negated view")
    return rule.plan(*args, **kwargs)


def _is_needed(rule: Rule) -> bool:
    return rule.is_unrepeatable and is_deterministic()


def _check_device(x: Tensor) -> None:
    if x.device.type != DEVICE_TYPE:
        raise Declined("not on a GPU, where it would be ours")
    if x.is_cuda and TENSORS.is_rocm:
        raise Declined("our kernels need an NVIDIA GPU")
    if x.is_cuda and (reason := why_no_kernels(x.get_device())):
        # Stock kernels are faster than our fallback.
        warn_once(f"tessreduce leaves PyTorch's operations stock: {reason}")
        raise Declined(reason)
