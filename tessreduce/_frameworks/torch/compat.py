"""Every private API of PyTorch that we use. They hold from 2.11 on."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint
from torch import _compile
from torch._functorch import utils as functorch_utils
from torch._guards import CompileContext
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.jit import _builtins
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

_C: Any = torch._C

is_alias_of: Callable[[torch.Tensor, torch.Tensor], bool] = _C._is_alias_of
is_legacy_batched: Callable[[torch.Tensor], bool] = _C._functorch.is_legacy_batchedtensor
is_jit_tracing: Callable[[], bool] = _C._is_tracing
is_functorch_active: Callable[[], bool] = _C._are_functorch_transforms_active
count_dispatch_modes: Callable[[], int] = _C._len_torch_dispatch_stack
below_autograd: Callable[[], Any] = _C._AutoDispatchBelowAutograd
set_forward_mode_enabled: Callable[[bool], Any] = forward_ad._set_fwd_grad_enabled
if TYPE_CHECKING:
    SingleLevelFunction = torch.autograd.Function
else:
    SingleLevelFunction = torch.autograd.function._SingleLevelFunction
single_level_functions: Callable[[], Any] = functorch_utils.enable_single_level_autograd_function
"""Lets an autograd function serve one level of a `torch.func` transform, as a built-in one does."""
disable_dynamo: Callable[[Any], Any] = _compile._disable_dynamo
"""Unlike `torch.compiler.disable`, it imports Dynamo only once the function is called."""
check: Callable[[Any], None] = torch._check
"""A tracer takes the condition as a fact, and its program checks it."""
assert_async: Callable[[torch.Tensor, str], None] = torch._assert_async

# Their public forms take 1 to 5 us longer. A build without CUDA lacks the last two.
empty_strided_cuda: Callable[..., torch.Tensor] = _C._dynamo.guards._empty_strided_cuda
"""Inductor's allocator takes a shape, strides and a dtype, and uses the current device."""
current_device: Any = getattr(_C, "_cuda_getDevice", None)
current_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)


def is_traced() -> bool:
    return is_dynamo_compiling() or count_dispatch_modes() > 0 or is_jit_tracing()


def is_exporting_to_onnx() -> bool:
    """The first test spares other calls the import of `torch.onnx`."""
    return "torch.onnx" in sys.modules and is_traced() and torch.onnx.is_in_onnx_export()


def is_eager() -> bool:
    """Return whether nothing traces or transforms a call. It is one function, as all calls ask."""
    if is_dynamo_compiling() or forward_ad._current_level >= 0:
        return False
    return not (count_dispatch_modes() or is_jit_tracing() or is_functorch_active())


def is_forward_mode_active() -> bool:
    """It may be so in another thread. A compiler enters forward mode without saying so here."""
    return forward_ad._current_level >= 0


def unpack_dual(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return the primal and the tangent, whoever entered forward mode, which has one level."""
    return torch._unpack_dual(tensor, 0)


def only_functionalizes() -> bool:
    """Return whether every `torch.func` transform under way, if any, is `functionalize`."""
    transforms = _C._functorch.get_interpreter_stack() or ()
    return all(each.key() == _C._functorch.TransformType.Functionalize for each in transforms)


def size_hint(size: Any) -> int:
    """Return a size in the example being compiled, or 1 if it depends on data, with no guard."""
    return int(size.node.hint or 1) if isinstance(size, torch.SymInt) else int(size)


def is_known(condition: Any) -> bool:
    """Return whether it holds for every shape that the graph will serve, with no guard."""
    if isinstance(condition, bool):
        return condition
    return bool(_symbolic_shapes().statically_known_true(condition))


def guard_or_none(condition: Any) -> bool | None:
    """Return whether it holds, which the graph may guard on, or None if data decides that."""
    shapes = _symbolic_shapes()
    return True if shapes.guard_or_false(condition) else shapes.guard_or_true(condition) and None


def holds_in_example(condition: Any) -> bool:
    """Return whether it is known to hold for the example being compiled, with no guard."""
    return bool(condition.node.hint if isinstance(condition, torch.SymBool) else condition)


def depends_on_data(size: Any) -> bool:
    return size.node.hint is None


def evaluate_at(size: Any, extent: int) -> int:
    """Return the size that results if each of its symbols is `extent`, with no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, extent)))


def _symbolic_shapes() -> Any:
    """The module is loaded late since it imports SymPy, which takes a third of a second."""
    return importlib.import_module("torch.fx.experimental.symbolic_shapes")


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., torch.Tensor]:
    """Return `function.apply`, less the Python that PyTorch wraps around both passes."""
    function._backward_cls.apply = function.backward  # type: ignore[attr-defined]
    apply: Callable[..., torch.Tensor] = vars(_C._FunctionBase)["apply"].__get__(None, function)
    return apply


# The rest serves `patch_torch`.

NN_FUNCTIONS = _C._nn
"""`torch.nn.functional` finds its kernels here."""
RECOMPUTATION = torch.utils.checkpoint._CheckpointFrame, "recompute_fn"
"""Each non-reentrant checkpoint has such a frame, and keeps its function in that attribute."""

is_deterministic: Callable[[], bool] = _C._get_deterministic_algorithms
is_cudnn_enabled: Callable[[], bool] = _C._get_cudnn_enabled
without_torch_function: Callable[[], Any] = _C.DisableTorchFunction


def decompositions() -> Any:
    return importlib.import_module("torch._decomp.decompositions")


def has_saved_tensors_hooks() -> bool:
    return _C._autograd._top_saved_tensors_default_hooks(False) is not None


def is_batched(tensor: torch.Tensor) -> bool:
    return is_legacy_batched(tensor) or _C._functorch.is_batchedtensor(tensor)


def is_dual(tensor: torch.Tensor) -> bool:
    """Return whether an eager tensor has a tangent."""
    return not is_legacy_batched(tensor) and unpack_dual(tensor)[1] is not None


def is_in_graph(tensor: torch.Tensor) -> bool:
    """Return whether a call on it is traced, by a compiler, an export or `make_fx`."""
    if type(tensor) in (FakeTensor, FunctionalTensor):
        return True
    keys = _C._TorchDispatchModeKey
    return any(_C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))


def is_compiling(tensor: torch.Tensor) -> bool:
    """Return whether it is a tensor of `torch.compile`'s own, in Dynamo or in AOTAutograd."""
    is_plain = type(tensor) in (FakeTensor, FunctionalTensor)
    if not is_plain or CompileContext.try_get() is None:
        return False
    return not any(isinstance(n, torch.SymInt) and depends_on_data(n) for n in tensor.shape)


def example_in_dynamo(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return a meta tensor of the example's shape, or None if a later stage is tracing."""
    if type(tensor) is not FakeTensor:
        return None
    with _disable_current_modes():
        return torch.empty([*map(size_hint, tensor.shape)], dtype=tensor.dtype, device="meta")


def is_intercepted(tensor: torch.Tensor) -> bool:
    """Return whether a subclass or a mode sees calls on it. A default device does not count."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return True
    if not torch.overrides.has_torch_function_unary(tensor):
        return False
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return type(tensor) is not torch.Tensor or any(type(m) is not DeviceContext for m in modes)


@cache
def is_autocast(operator: str, device_type: str) -> bool:
    key = f"Autocast{device_type.upper()}"
    return bool(_C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key))


def own_tensor(module: torch.nn.Module, name: str) -> Any:
    """Return a module's parameter or attribute, or None if reading it would compute it."""
    return module._parameters.get(name) if name in module._parameters else vars(module).get(name)


def has_old_backward_hooks(module: torch.nn.Module) -> bool:
    """Those of `register_backward_hook` are given the gradients of a module's last operation."""
    return bool(module._backward_hooks) and not module._is_full_backward_hook


def is_overridden(operator: str) -> bool:
    """Return whether Python code has given an ATen operator, or its gradient, another kernel."""
    return not torch.library._impls.isdisjoint(_registrations(operator))


@cache
def _registrations(operator: str) -> list[str]:
    keys = "CUDA", "AutogradCUDA", "CPU", "AutogradCPU", "Autograd"
    return [f"aten/{operator}{suffix}/{key}" for suffix in ("", "_backward") for key in keys]


def script_as(function: Any, builtin: Any) -> None:
    """Make TorchScript compile calls of the function as it does those of the builtin."""
    if operator := _builtins._find_builtin(builtin):  # type: ignore[no-untyped-call]
        _builtins._register_builtin(function, operator)


def hide_from_dynamo(function: Any) -> None:
    """Do what `disable_dynamo` does at no cost to a call, for all that share its code."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
