"""The ways to run a case, and the path that it takes on each: for real, or in a dry run.

A dry run goes through the real front end, autograd and planners, but loads no program, and so needs
no GPU. A case lies near a threshold if its path changes when that threshold is moved.
"""

import importlib
import json
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pytest

import tessreduce
from tessreduce._core.errors import Declined
from tessreduce._ops import interpolate
from tessreduce._ops.interpolate.array_api import eager, gathers, products
from tessreduce._ops.tessellate import blocked, cuda, cutensor
from tessreduce._runtime import backends
from tessreduce._runtime import cuda as runtime

from .caches import forget_calls
from .cases import FUNCTIONS, draw_case
from .checks import unchanged
from .host import assert_equal
from .resize_cases import draw_resize
from .targets import CUTENSOR, GPU_ARRAY_API, KERNEL, NUMPY, TORCH_CPU, Target
from .thresholds import set_to, thresholds, value_of

FACTORS = 0.25, 4
"""A threshold is lowered and raised by these."""

SEEDS_FILE = Path(__file__).parents[1] / "data" / "threshold-seeds.json"
"""For each route and threshold, the seeds of a case just below it and of one just above it."""

_GPUS = [(count, bandwidth) for count in (1, 4, 16, 132) for bandwidth in (4e3, 4e4, 4e5, 4e6)]
"""Multiprocessors and bandwidths. For the small and slow GPUs, a small case counts as large."""


@dataclass(frozen=True, eq=False)
class Eager:
    """Eager calls. The path is the steps of every program that is lowered, forward and backward."""

    name: str
    target: Target
    groups: tuple[str, ...]
    """The groups of `THRESHOLDS` that its cases must cross."""
    count: int
    """It runs this many cases, besides those that lie near a threshold."""
    drawing: dict
    """The options of `draw_case`."""

    dry_device = "cpu"

    def __repr__(self):
        return self.name

    @property
    def marks(self):
        return self.target.marks

    @property
    def dry_marks(self):
        return [mark for mark in self.marks if mark.name == "needs"]

    def case(self, seed):
        return draw_case(seed, **self.drawing)

    @property
    def seeds_near(self):
        return json.loads(SEEDS_FILE.read_text("utf-8")).get(self.name, {})

    @property
    def seeds(self):
        """The seeds of all the cases that it runs."""
        near = [seed for pair in self.seeds_near.values() for seed in pair if seed is not None]
        return sorted({*range(self.count), *near})

    def check(self, seed):
        """Holds a case's result and gradients to the oracle exactly."""
        case = self.case(seed)
        arrays = case.arrays(self.target.negative_strides)
        try:
            with self._setting(seed), self._recording() as path:
                found = self.run(case, seed, arrays)
            for actual, expected in zip(found, case.expected(arrays)):
                assert_equal(actual, expected)
            if type(self) is Eager:  # The other routes' paths are not lists of programs.
                assert path == self.path(seed), "the dry run took another path"
        except Exception as error:
            error.add_note(f"seed {seed}: {case}")
            raise

    def run(self, case, seed, arrays):
        *operands, dy = arrays = [*map(self.target.put, arrays)]
        with unchanged(self.target, *arrays[: 1 if case.function == "accumulate" else None]):
            results = self._differentiate(self._function(case, seed), case, operands, dy)
        return [*map(self.target.get, results)]

    def _function(self, case, seed):
        """Half of cuTENSOR's cases name it, since "auto" gives it only two kinds of shape."""
        is_named = self.target.backend == "cutensor" and seed % 4 < 2
        return partial(case, backend=("cutensor", "array-api") if is_named else "auto")

    def _differentiate(self, function, case, operands, dy):
        if self.target.framework != "torch":
            return [function(*operands)]
        pairs = zip(operands, case.operands)
        leaves = [array.requires_grad_() for array, each in pairs if each.needs_gradient]
        result = function(*operands)
        gradients = self.target.xp.autograd.grad(result, leaves, dy) if leaves else ()
        return result.detach(), *gradients

    def path(self, seed, moved=()):
        """In a dry run. `moved` pairs thresholds with the factors to multiply them by."""
        case, *operands, dy = _dry_call(self, seed)
        with self._setting(seed, moved), self._pretending(), self._recording() as path:
            self._differentiate(self._function(case, seed), case, operands, dy)
        return path

    def dry_array(self, values):
        return TORCH_CPU.put(values) if self.target.framework == "torch" else values

    @contextmanager
    def _setting(self, seed, moved=()):
        """Scales the thresholds down for an odd seed, and picks the GPU to plan for.

        On the GPU's other routes our kernels decline, so that gradients do not run on them either.
        """
        values = {n: small for n, small in thresholds(*self.groups).items() if small and seed % 2}
        for threshold, factor in moved:
            values[threshold] = _times(values.get(threshold) or value_of(threshold), factor)
        with set_to(values), pytest.MonkeyPatch.context() as patch:
            if self.target.on_gpu:
                count, bandwidth = _GPUS[seed // 2 % len(_GPUS)]
                gpu = runtime.describe_gpu(0)._replace(
                    multiprocessors=count, threads=count * 2048, bandwidth=bandwidth
                )
                patch.setattr(runtime, "describe_gpu", lambda index: gpu)
            if self.target.on_gpu and self.target.backend != "kernel":
                for backend in cuda, interpolate.cuda:
                    patch.setattr(backend, "plan", _decline)
                patch.setattr(backends, "warn_once", lambda message: None)
            forget_calls()
            try:
                yield
            finally:
                forget_calls()

    @contextmanager
    def _recording(self):
        path, choose = [], backends.choose

        def recording(problem, memory):
            choice = choose(problem, memory)
            path.append((choice.name, choice.program.steps))
            return choice

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backends, "choose", recording)
            yield path

    @contextmanager
    def _pretending(self):
        """Programs only allocate their results. For a GPU's route, tensors pass for a GPU's."""
        with pytest.MonkeyPatch.context() as patch:
            for backend in blocked, cuda, cutensor:
                patch.delattr(backend, "probe", raising=False)
                patch.setattr(backend, "load", self._load_nothing)
            if self.target.framework == "torch":
                from tessreduce._frameworks.torch import shutdown, tensors

                torch, layout = self.target.xp, tensors.Tensors.layout
                empty, device = torch.empty_strided, "cuda:0" if self.target.on_gpu else "cpu"

                def on_device(name, signature):
                    return layout(name, signature)._replace(device=device)

                def allocate(*shape, dtype, device):
                    return empty(*shape, dtype=dtype, device=self.dry_device)

                patch.setattr(tensors.Tensors, "layout", staticmethod(on_device))
                patch.setattr(torch, "empty_strided", allocate)
                patch.setattr(shutdown, "wait_for_autograd_at_exit", lambda device: None)
                patch.setattr(runtime, "why_no_kernels", lambda index: None)
            yield patch

    def _load_nothing(self, program, memory):
        def run(*arrays):
            if self.target.framework != "torch":
                return None
            from tessreduce._frameworks.torch.tensors import empty

            results = tuple(map(empty, program.problem.results.values()))
            return results if results[1:] else results[0]

        return run


class Compiled(Eager):
    """Under `torch.compile`. The path is the operators that it is given, and their dtypes."""

    dry_device = "meta"

    def run(self, case, seed, arrays):
        torch = self.target.xp
        torch.compiler.reset()
        *operands, dy = map(self.target.put, arrays)
        function = torch.compile(lambda *each: case(*each), backend="aot_eager", fullgraph=True)
        return [*map(self.target.get, self._differentiate(function, case, operands, dy))]

    def dry_array(self, values):
        like = TORCH_CPU.put(values)
        return like.new_empty_strided(like.shape, like.stride(), device="meta")

    def path(self, seed, moved=()):
        from torch.utils._python_dispatch import TorchDispatchMode

        from tessreduce._frameworks.torch import FRAMEWORK, compiled

        path, (case, *operands, dy) = [], _dry_call(self, seed)

        class Recording(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, arguments, named=None):
                path.append((operator, (named or {}).get("dtype")))
                return operator(*arguments, **named or {})

        with self._setting(seed, moved), self._pretending() as patch, Recording():
            patch.setitem(vars(FRAMEWORK), "call", compiled.call_in_graph)
            self._differentiate(case, case, operands, dy)
        return path


class Patched(Eager):
    """PyTorch's own functions under `patch_torch`. The path is the count of calls that it takes."""

    def _function(self, case, seed):
        functional = self.target.xp.nn.functional
        if not any(case.formula["offset"]):
            return partial(functional.interpolate, size=case.big[2:])
        mode = case.formula["mode"][-1]
        mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        return partial(functional.pad, pad=(*case.widths[3], *case.widths[2]), mode=mode)

    def run(self, case, seed, arrays):
        with self._patched():
            return super().run(case, seed, arrays)

    def path(self, seed, moved=()):
        """The rule is the same on every device, so the call is made on the CPU."""
        case, on_cpu = self.case(seed), replace(self, target=TORCH_CPU)
        with on_cpu._setting(seed, moved), on_cpu._patched() as patch:
            Eager.run(on_cpu, case, seed, case.arrays(negative_strides=False))
        return patch.counts

    @contextmanager
    def _patched(self):
        from .patching import take_cpu_tensors

        with pytest.MonkeyPatch.context() as patch:
            if not self.target.on_gpu:
                take_cpu_tensors(patch)
            with tessreduce.patch_torch() as handle:
                yield handle


class Jax(Eager):
    """Under `jax.jit`. The path is the jaxpr."""

    @property
    def marks(self):
        return [pytest.mark.needs("jax")]

    def run(self, case, seed, arrays):
        jax = importlib.import_module("jax")
        with jax.enable_x64(True):
            return [*map(np.asarray, jax.jit(partial(_with_vjp, case))(*arrays))]

    def path(self, seed, moved=()):
        jax, case = importlib.import_module("jax"), self.case(seed)
        operands = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in case.operands]
        with self._setting(seed, moved), jax.enable_x64(True):
            return str(jax.make_jaxpr(lambda *each: case(*each))(*operands))


class Resizes(Eager):
    """`interpolate` and its adjoint. The path is the launches, or what each axis is resized by."""

    def case(self, seed):
        return draw_resize(seed, **self.drawing)

    def check(self, seed):
        with self._setting(seed):
            self.case(seed).check(self.target)

    def path(self, seed, moved=()):
        """A GPU's route only plans its calls. The others make them."""
        case = self.case(seed)
        with (
            self._setting(seed, moved),
            self._recording() as path,
            pytest.MonkeyPatch.context() as patch,
        ):
            for module, name in (
                (gathers, "resize_axis"),
                (products, "resize_axis"),
                (products, "joined"),
            ):
                patch.setattr(module, name, partial(_recorded, path, getattr(module, name)))
            for is_adjoint in {False, case.dtype != "bool"}:
                path.append(self.decisions(case, is_adjoint))
        return path

    def decisions(self, case, is_adjoint):
        if not self.target.on_gpu:
            return case.call(self.target.put(case.values(is_adjoint, False)), is_adjoint).shape
        problem = case.problem(is_adjoint)
        if self.target.backend != "kernel":
            return [*eager.chunks(problem, case.layout.order or range(len(case.shape)))]
        return problem.resamplings and interpolate.cuda.plan(problem, runtime.describe_gpu(0)).steps


class JaxResizes(Resizes):
    marks = Jax.marks

    def check(self, seed):
        from .jax_arrays import check_resize

        with self._setting(seed):
            check_resize(self.case(seed))

    def decisions(self, case, is_adjoint):
        jax = importlib.import_module("jax")
        x = jax.ShapeDtypeStruct(case.result if is_adjoint else case.shape, case.dtype)
        with jax.enable_x64(True):
            jax.jit(partial(case.call, is_adjoint=is_adjoint)).trace(x).lower(
                lowering_platforms=("cpu",)
            )


def _recorded(path, function, xp, *arguments):
    """Notes the shapes of the arrays that a function is called with."""
    path.append(_shapes([each for each in arguments if not is_dataclass(each)]))
    return function(xp, *arguments)


def _shapes(tree):
    return [*map(_shapes, tree)] if isinstance(tree, list | tuple) else getattr(tree, "shape", tree)


@lru_cache(1)
def _dry_call(route, seed):
    case = route.case(seed)
    return case, *map(route.dry_array, case.arrays(route.target.negative_strides))


def _with_vjp(case, *arrays):
    result, vjp = importlib.import_module("jax").vjp(lambda *each: case(*each), *arrays[:-1])
    pairs = zip(vjp(arrays[-1]), case.operands)
    return result, *(gradient for gradient, each in pairs if each.needs_gradient)


def _decline(problem, gpu):
    raise Declined("this route is another backend's")


def _times(value, factor):
    if isinstance(value, tuple):
        return tuple(_times(each, factor) for each in value)
    return max(int(value * factor), 1) if isinstance(value, int) else value * factor


_EVERYTHING = {"functions": (*FUNCTIONS, "accumulate")}
_DIFFERENTIABLE = {"functions": FUNCTIONS}
_SUMS = {"functions": ("backward", "backward", "accumulate"), "dtypes": ("float32", "float64")}
_PRODUCTS = {"functions": ("multiply", "weighted", "affine"), "sizes": (2000, 50_000)}
_IMAGES = {"functions": ("resize",), "dtypes": ("float32",)}
_UNBROADCAST = "unbroadcast", "unbroadcast on a GPU"

ROUTES = (
    Eager("numpy", NUMPY, ("blocked",), 200, _EVERYTHING),
    Eager("torch", TORCH_CPU, ("blocked", "add", "unbroadcast", "stock"), 300, _EVERYTHING),
    Eager("products", TORCH_CPU, ("unbroadcast",), 400, _PRODUCTS),
    Compiled("compiled", TORCH_CPU, ("compiled",), 16, _DIFFERENTIABLE),
    Patched("patched", TORCH_CPU, ("patch",), 24, _IMAGES),
    Jax("jax", NUMPY, ("xla",), 16, _DIFFERENTIABLE),
    Eager("kernel", KERNEL[1], ("kernel", "add", *_UNBROADCAST), 30, _EVERYTHING),
    Eager("cutensor", CUTENSOR[1], ("cutensor",), 300, _SUMS),
    Eager("array-api", GPU_ARRAY_API[1], ("blocked on a GPU", *_UNBROADCAST), 200, _EVERYTHING),
    Compiled("compiled-cuda", KERNEL[1], ("compiled on a GPU",), 8, _DIFFERENTIABLE),
    Patched("patched-cuda", KERNEL[1], ("patch",), 12, _IMAGES),
    Resizes("resize-numpy", NUMPY, ("resizes",), 200, {}),
    Resizes("resize-torch", TORCH_CPU, ("stock resizes",), 300, {}),
    JaxResizes("resize-jax", NUMPY, ("resizes in JAX",), 24, {}),
    Resizes("resize-kernel", KERNEL[0], ("resize kernels",), 120, {}),
    Resizes("resize-array-api", GPU_ARRAY_API[1], ("resizes on a GPU",), 40, {}),
    Resizes("resize-cupy", GPU_ARRAY_API[0], ("resizes on a GPU",), 16, {}),
)
