"""Sends each call of a replaced function our way or to stock, by its arguments alone."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from torch import Tensor, strided
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from tessreduce._core.errors import BackendError, Declined, warn_once
from tessreduce._frameworks.torch import compat
from tessreduce._frameworks.torch.compat import is_deterministic, is_traced
from tessreduce._frameworks.torch.tensors import TENSORS
from tessreduce._runtime.cuda import why_no_kernels

from . import compiling, state, tuning
from .ledger import OURS, OURS_COMPILED, SMALL_CALLS, TOO_SMALL, count
from .rules.rule import PLAIN, Rule

is_on_gpu: Callable[[Tensor], bool] = attrgetter("is_cuda")

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Outcome = tuple[Tensor | None, str]
"""It holds our result and `OURS`, or else None and the reason for leaving the call stock."""


def intercept(rule: Rule, stock: Callable[..., Any], is_method: bool = False) -> Any:
    """Return the function to put in the place of `stock`. `is_method` means one of `Tensor`."""
    worth_of, position, is_unrepeatable = rule.worth, rule.position, rule.is_unrepeatable
    small_calls = SMALL_CALLS[rule.name]

    def replacement(*args: Any, **kwargs: Any) -> Any:
        """Most calls are too small, and must find that out within a microsecond."""
        if is_dynamo_compiling():
            return stock(*args, **kwargs)
        x = args[position] if args else kwargs.get("input")
        take = None
        if has_torch_function_unary(x):
            take = None if is_method else _take_with_care  # A method's handler calls this again.
        elif type(x) not in PLAIN:
            take = _take_with_care
        else:
            try:
                worth = worth_of(*args, **kwargs)
                if type(worth) is str and not is_traced():
                    count(rule.name, worth, x, is_by_input=False)
                elif type(worth) is not float:  # A tracer may hold the sizes.
                    take = _take_with_care
                elif worth >= 1.0 or (is_unrepeatable and is_deterministic()):
                    take = _take
                else:
                    for tally in small_calls:
                        if worth > tally.size:
                            tally.keep(x, worth)
                        tally.calls += 1
            except Exception:  # These arguments are for the stock function to judge.
                pass
        result = take and take(rule, x, (args, kwargs))
        return stock(*args, **kwargs) if result is None else result

    compat.hide_from_dynamo(replacement)
    return replacement


def _take(rule: Rule, x: Tensor, arguments: Arguments) -> Tensor | None:
    """Count a call on a plain tensor that is worth taking, and return its result if it is ours."""
    if not (compat.is_eager() and _is_dense(x)) or (not rule.position and compat.is_dual(x)):
        return _take_with_care(rule, x, arguments)
    result, outcome = _attempt(rule, x, arguments)
    count(rule.name, outcome, x)
    return result


def _is_dense(x: Tensor) -> bool:
    return x.layout is strided and not x.is_nested


def _attempt(rule: Rule, x: Tensor, arguments: Arguments) -> Outcome:
    if rule.name not in state.names_taken():
        return None, "excluded"
    args, kwargs = arguments
    try:
        run, operator = rule.plan(*args, **kwargs)
        if compat.is_overridden(operator):
            return None, "another library has overridden its operator"
        if not is_on_gpu(x):
            return None, "not on a GPU, where it would be ours"
        if x.is_cuda and (reason := _why_no_kernels(x.get_device())):
            return None, reason
        return run(), OURS
    except Declined as declined:
        return None, str(declined)
    except (TypeError, ValueError, BackendError):
        return None, "its arguments are wrong, or of a kind that we lack"


def _why_no_kernels(device: int) -> str | None:
    """Stock kernels are faster than our fallback."""
    if TENSORS.is_rocm:
        return "our kernels need an NVIDIA GPU"
    if reason := why_no_kernels(device):
        warn_once(f"tessreduce leaves PyTorch's operations stock: {reason}")
    return reason


def _take_with_care(rule: Rule, x: Any, arguments: Arguments) -> Tensor | None:
    """Do as `_take` does, for a call that a tracer, a transform, a mode or a subclass may see.

    A compiled call is counted when Dynamo traces it, and one in any other trace is not counted.
    """
    if not isinstance(x, Tensor) or compat.is_jit_tracing():
        return None
    with compat.without_torch_function():
        in_graph = compat.is_in_graph(x)
        if not _is_dense(x) or (in_graph and not compiling.may_compile(x)):
            return None
    result, outcome = None, None
    with suppress(Exception):  # These arguments are for the stock function to judge.
        outcome = _obstacle(rule, x, arguments, in_graph) or OURS
    if outcome == OURS:
        result, outcome = _attempt(rule, *((x, arguments) if in_graph else _plain(x, arguments)))
    with compat.without_torch_function():
        if outcome and (seen := compat.example_in_dynamo(x) if in_graph else x) is not None:
            count(rule.name, OURS_COMPILED if in_graph and outcome == OURS else outcome, seen)
    return result


def _obstacle(rule: Rule, x: Tensor, arguments: Arguments, in_graph: bool) -> str | None:
    args, kwargs = arguments
    is_needed, least_worth = rule.is_unrepeatable and is_deterministic(), 1
    if in_graph:
        if not rule.beats_inductor(*args, **kwargs):
            return "the compiler fuses it with its neighbours"
    elif compat.is_intercepted(x) or (compat.count_dispatch_modes() and not is_needed):
        return "a tensor subclass or a mode handles the call"
    elif compat.is_functorch_active():
        least_worth = tuning.TUNING.transformed_cost
    elif compat.is_dual(x):
        if not compat.is_forward_mode_active():  # Our functions would not look for the tangent.
            return "a compiled graph gave it a tangent"
        least_worth = tuning.TUNING.transformed_cost
    if isinstance(worth := rule.worth(*args, **kwargs), str):
        return worth
    return None if is_needed or compat.holds_in_example(worth >= least_worth) else TOO_SMALL


def _plain(x: Tensor, arguments: Arguments) -> tuple[Tensor, Arguments]:
    """A subclass's `__torch_function__` has made the call, and will wrap the result again."""
    plain, (args, kwargs) = x if type(x) in PLAIN else x.as_subclass(Tensor), arguments
    return plain, (tuple(plain if each is x else each for each in args), kwargs)
