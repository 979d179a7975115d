"""What `plan` answers, and how that prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_letters
from types import MappingProxyType
from typing import Any

from tessreduce._core.dtypes import DTYPES
from tessreduce._core.layout import Layout
from tessreduce._core.numbers import NUMBER_TYPES, dtype_beside, fitted
from tessreduce._core.program import Gpu
from tessreduce._core.spec import ArraySpec
from tessreduce._core.symbols import has_symbols
from tessreduce._frameworks import framework_of, numpy
from tessreduce._frameworks.base import Framework
from tessreduce._runtime.backends import choose

from .functions import BACKWARD
from .problems import Reduce

_SYMBOLIC_ARGUMENTS = *BACKWARD.arrays, "src_dims", "batch_dims", "offset or stretch", "tiled_axes"


@dataclass(frozen=True, repr=False)
class Plan:
    """How `backward` runs one problem. Print it for its modes, steps and bytes moved.

    Programs may rely on `backend` and on the keys of `reasons`. All else is for people.
    """

    __module__ = "tessreduce"

    backend: str
    """It is "cutensor", "kernel" or "array-api"."""
    _reasons: tuple[tuple[str, str], ...]
    _problem: Reduce
    _gpu: Gpu
    _steps: tuple[Any, ...] = field(compare=False)

    @property
    def reasons(self) -> Mapping[str, str]:
        """Says why each backend was passed over."""
        return MappingProxyType(dict(self._reasons))

    @property
    def einsum(self) -> str:
        """The sum over merged modes, in the order of `grad`'s memory.

        A mode that is gathered, as no einsum can, becomes its capital letter.
        """
        modes = self._modes()
        kept = [
            letter.upper() if role.startswith("gathered") else letter
            for letter, _, _, role in modes
            if not role.startswith("summed")
        ]
        return "".join(mode[0] for mode in modes) + "->" + "".join(kept)

    def __repr__(self) -> str:
        return f"<Plan {self.einsum} on {self.backend}>"

    def __str__(self) -> str:
        grad, out = self._problem.grad, self._problem.out
        where = self._gpu.name if grad.on_cuda else grad.device
        summaries = [step.summary() for step in self._steps]
        steps = [(s.method, f"{s.bytes_moved:,}", s.detail) for s in summaries]
        lines = [
            f"{grad.dtype} {grad.shape} -> {out.dtype} {out.shape} on {where}",
            f"einsum   {self.einsum}",
            f"backend  {self.backend}",
            *(f"  not {name}: {reason}" for name, reason in self._reasons),
            *_table(("mode", "extent", "stride", "role"), self._modes()),
            *_table(("step", "bytes moved", "how"), steps),
        ]
        return "\n".join(lines)

    def _modes(self) -> list[tuple[str, str, str, str]]:
        """Return the einsum's indices, outermost first: each axis's tiles, then its period."""
        modes = []
        for axis in reversed(self._problem.axes() if self._problem.out.size else ()):
            if not axis.is_regular:
                role = f"gathered to {axis.period:,}: {axis.mode}, stretch {axis.stretch:,}"
                modes.append((axis.extent, axis.stride, role))
                continue
            if axis.tiles != 1:
                role = "summed, last tile ragged" if axis.extent % axis.period else "summed"
                modes.append((axis.tiles, axis.stride * axis.period, role))
            if axis.period != 1:
                role = f"kept, cropped to {axis.extent}" if axis.extent < axis.period else "kept"
                modes.append((axis.period, axis.stride, role))
        letters = ascii_letters + "αβγδεζηθικλμ"  # two modes for each of 32 axes
        return [(a, f"{n:,}", f"{stride:,}", role) for a, (n, stride, role) in zip(letters, modes)]


def plan_backward(arrays: Sequence[Any], options: Sequence[Any]) -> Plan:
    framework, layouts = _describe(arrays, options)
    options = BACKWARD.parse(*options)
    for name, value in zip(_SYMBOLIC_ARGUMENTS, (*layouts, *options)):
        if value is not None and has_symbols(value):
            raise TypeError(
                f"{name} is symbolic, but a plan is for known sizes; pass an ArraySpec and ints"
            )
    problem = BACKWARD.check(framework, *layouts, *options)
    assert isinstance(problem, Reduce)
    memory = None if isinstance(arrays[0], ArraySpec) else framework
    name, _, program, reasons, gpu = choose(problem, memory, is_for_show=True)
    # Plans that do the same are equal, whichever backends they were offered.
    problem = problem._replace(backends=(name,))
    texts = tuple((each, str(why)) for each, why in reasons.items())
    return Plan(name, texts, problem, gpu, program.steps)


def _describe(arrays: Sequence[Any], options: Any) -> tuple[Framework, list[Layout | None]]:
    """Return the arrays' framework, or NumPy's if all are specs, and the layout of each."""
    given = _without_stand_ins(arrays, options)
    specs = {name: each for name, each in given.items() if isinstance(each, ArraySpec)}
    real = {name: each for name, each in given.items() if not (each is None or name in specs)}
    first = next(iter(real), None)
    framework = framework_of(first, real[first]) if first else numpy.FRAMEWORK
    layouts = {}
    for name, array in real.items():
        framework.check_kind(name, array, str(first))
        if name == "out":
            framework.check_out(**real)
        layouts[name] = framework.describe(name, array)
    cuda = next((layout.device for layout in layouts.values() if layout.on_cuda), "cuda:0")
    for name, spec in specs.items():
        device = cuda if spec.device == "cuda" else spec.device
        layouts[name] = Layout(spec.shape, spec.element_strides, DTYPES[spec.dtype], device)
    weight = layouts.get("weight")
    if "grad" in specs and weight and (weight.shape, weight.device) == ((), "cpu"):
        layouts["weight"] = weight._replace(device=layouts["grad"].device)  # A scalar goes along.
    return framework, [*map(layouts.get, BACKWARD.arrays)]


def _without_stand_ins(arrays: Sequence[Any], options: Any) -> dict[str, Any]:
    """Put an array or a spec in place of what `backward` would convert, such as a number."""
    grad, weight, out = arrays
    if not isinstance(grad, ArraySpec):
        real = [None if isinstance(each, ArraySpec) else each for each in arrays]
        framework = framework_of("grad", grad)
        framework = numpy.FRAMEWORK.or_jax(real) if framework is numpy.FRAMEWORK else framework
        (grad, converted, _), _ = framework.convert(BACKWARD, real, options)
        weight = weight if converted is None else converted
    elif type(weight) in NUMBER_TYPES:
        dtype = dtype_beside("weight", type(weight), "grad", DTYPES[grad.dtype])
        fitted("weight", weight, dtype)
        weight = ArraySpec((), dtype, device=grad.device)
    return {"grad": grad, "weight": weight, "out": out}


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    """The first and the last column hold text, and those between them numbers."""
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    lines = [""]
    for first, *numbers, last in (header, *rows):
        aligned = map(str.rjust, numbers, widths[1:])
        lines.append("  ".join([first.ljust(widths[0]), *aligned, last]))
    return lines
