"""The front end that every framework shares.

call -> signature -> cache -> run
                       | miss
                       +- check -> problem -> a backend's program, loaded on first use
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from tessreduce._core.arguments import as_dtype
from tessreduce._core.dtypes import INT64, UINT64, DType
from tessreduce._core.layout import Layout
from tessreduce._core.numbers import NUMBER_TYPES, dtype_of_weight, dtype_to_hold, fitted
from tessreduce._core.program import Array, Runner
from tessreduce._core.promotion import Operand, check_arithmetic, dtypes_of_layer
from tessreduce._ops.tessellate.functions import ADD, LAYERS, Function
from tessreduce._ops.tessellate.problems import Expand, Problem, Unbroadcast
from tessreduce._runtime import backends
from tessreduce._runtime.cache import BUDGET, ENTRY_BYTES

from . import framework_of, not_an_array

Signature: TypeAlias = tuple[Any, ...]
"""Determines an array's `Layout`, and is cheaper to take and to hash."""

Call: TypeAlias = tuple[Sequence[Array], Sequence[Any]]
"""Its arrays and its options."""


class Entry:
    """A checked call, and all that is kept to repeat it. An absent array's signature is None."""

    def __init__(
        self, framework: "Framework", function: Function, options: tuple[Any, ...], signatures: Any
    ) -> None:
        self.layouts = []
        for name, signature in zip(function.arrays, signatures):
            if signature is None and name in function.required:
                raise not_an_array(name, None)
            self.layouts.append(signature and framework.layout(name, signature))
        self.problem = problem = function.check(framework, *self.layouts, *options)
        BUDGET.spend(ENTRY_BYTES, len(problem.index_map.extents))
        self.needs_casts = isinstance(problem, Expand) and any(problem.casts)
        self.is_product = function is not ADD and all(self.layouts[:2])
        """Whether each operand's gradient depends on the other operand."""
        self.run: Runner = self._lower_and_run
        """Takes the function's arrays. A call that is only traced is never lowered."""
        self.gradients: dict[Hashable, Runner] = {}
        """The gradients' runners of a recorded call, by the signatures of their own arrays."""
        self.stock = framework.stock_operation(problem) if function is ADD else None
        """The framework's own operation on the two operands, if it is to stand in when recorded."""
        self._call, self._is_lowered = (framework, function, options), False

    def lower(self) -> Runner:
        if not self._is_lowered:
            self.run = self._cast_and_run if self.needs_casts else self._call[0].lower(self.problem)
            self._is_lowered = True
        return self.run

    def _lower_and_run(self, *arrays: Array) -> Any:
        return self.lower()(*arrays)

    def _cast_and_run(self, *arrays: Array) -> Any:
        assert isinstance(self.problem, Expand)
        framework, function, options = self._call
        if function in LAYERS:  # The casts must not change the result's dtype.
            options = *options[:-1], self.problem.out.dtype
        cast = *framework.cast_operands(self.problem, arrays), arrays[-1]
        return framework.entry(function, options, cast).run(*cast)


class Framework(ABC):
    """Describes and checks one kind of array. `name` arguments are for messages."""

    name: str

    def __init__(self) -> None:
        self.cached_entry = BUDGET.cached(self.new_entry)

    def new_entry(self, function: Function, options: tuple[Any, ...], signatures: Any) -> Entry:
        return Entry(self, function, options, signatures)

    def call(self, function: Function, arrays: Sequence[Array], options: Sequence[Any]) -> Any:
        """`arrays` and `options` are as the caller gave them."""
        if not all(map(self.is_ready, arrays)):
            arrays, options = self.convert(function, arrays, options)
        return self.run(function, arrays, options)

    def run(self, function: Function, arrays: Sequence[Array], options: Sequence[Any]) -> Any:
        """`call`, once every array is the framework's own."""
        out = arrays[-1]
        arrays = self.adopt_all(function, arrays)
        result = self.entry(function, function.parse(*options), arrays).run(*arrays)
        if out is None:
            return result
        self.mark_written(out)
        return out

    def entry(self, function: Function, options: tuple[Any, ...], arrays: Sequence[Array]) -> Entry:
        signatures = [None if array is None else self.signature(array) for array in arrays]
        return self.cached_entry(function, options, (*signatures,))

    def lower(self, problem: Problem) -> Runner:
        assert not isinstance(problem, Unbroadcast), "only autograd asks for it"
        return backends.lower(problem, self)

    def convert(self, function: Function, arrays: Sequence[Array], options: Sequence[Any]) -> Call:
        """The same call with an array for each number. Refuses arrays of another kind."""
        self.check_kinds(function, arrays)
        named = dict(zip(function.arrays, arrays))
        types = {name: own for name in function.numbers if (own := self.number_type(named[name]))}
        if not types:
            return arrays, options
        if function in LAYERS:
            asked = None if options[-1] is None else as_dtype("dtype", options[-1])
            result, promoted = self.layer_dtypes({n: named[n] for n in function.required}, asked)
            dtype, options = dtype_to_hold(promoted, result), (*options[:-1], result)
        else:
            check_arithmetic(grad=(grad := self.describe("grad", arrays[0])))
            dtype = dtype_of_weight(types["weight"], grad.dtype)
        for name in types:
            named[name] = self.scalar(fitted(name, named[name], dtype), dtype, like=arrays[0])
        return [*named.values()], options

    def layer_dtypes(self, operands: Mapping[str, Any], asked: DType | None) -> tuple[DType, DType]:
        """The result's dtype and the promoted one, for operands that include Python numbers."""
        return dtypes_of_layer(self, self.describe_operands(operands), asked)

    def describe_operands(self, operands: Mapping[str, Any]) -> dict[str, Operand]:
        return {n: self.number_type(a) or self.describe(n, a) for n, a in operands.items()}

    def check_kinds(self, function: Function, arrays: Sequence[Array]) -> None:
        for name, array in zip(function.arrays, arrays):
            is_absent = array is None and name not in function.required
            if not (is_absent or (name in function.numbers and self.number_type(array))):
                self.check_kind(name, array, function.required[0])

    def check_kind(self, name: str, array: Array, first: str) -> None:
        if (other := framework_of(name, array)) is not self:
            raise TypeError(
                f"{name} is a {other.name} array but {first} is a {self.name} array; "
                "convert them to one kind"
            )

    def adopt_all(self, function: Function, arrays: Sequence[Array]) -> list[Array]:
        """The arrays in the form that backends read, after the checks that can't be cached."""
        if arrays[-1] is not None:
            self.check_out(**dict(zip(function.arrays, arrays)))
        return [a if a is None else self.adopt(name, a) for name, a in zip(function.arrays, arrays)]

    def cast_operands(self, problem: Expand, arrays: Sequence[Array]) -> list[Array]:
        return [self.cast(a, dtype) if dtype else a for a, dtype in zip(arrays, problem.casts)]

    def check_out(self, out: Array, **inputs: Array | None) -> None:
        self.check_writable(out)
        for name, array in inputs.items():
            if array is not None and self.may_share_memory(out, array):
                raise ValueError(
                    f"out {tuple(out.shape)} overlaps {name} in memory; "
                    "pass an out with memory of its own"
                )

    # The rest is what a framework says about its own arrays.

    @abstractmethod
    def is_ready(self, array: Any) -> bool:
        """True if it is absent, or surely needs no `convert`."""

    def number_type(self, value: Any) -> type | None:
        """The type of Python number that it is or stands for, if any."""
        return type(value) if type(value) in NUMBER_TYPES else None

    @abstractmethod
    def scalar(self, number: Any, dtype: DType, like: Array) -> Array:
        """An array with no axes, that can go with `like`."""

    @abstractmethod
    def signature(self, array: Array) -> Signature: ...

    @abstractmethod
    def layout(self, name: str, signature: Signature) -> Layout: ...

    def adopt(self, name: str, array: Array) -> Array:
        return array

    def describe(self, name: str, array: Array) -> Layout:
        return self.layout(name, self.signature(self.adopt(name, array)))

    @abstractmethod
    def native_dtype(self, dtype: DType) -> Any: ...

    def sum_dtype(self, dtype: DType) -> DType:
        return UINT64 if dtype.name.startswith("u") else INT64

    @abstractmethod
    def promote(self, x: Operand, src: Operand) -> DType: ...

    def stock_operation(self, problem: Problem) -> Runner | None:
        return None

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(self.native_dtype(dtype))

    @abstractmethod
    def check_writable(self, out: Array) -> None: ...

    def may_share_memory(self, out: Array, array: Array) -> bool:
        if 0 in out.shape or 0 in array.shape:
            return False
        (start, stop), (other_start, other_stop) = map(self.memory_range, (out, array))
        return start < other_stop and other_start < stop

    def memory_range(self, array: Array) -> tuple[int, int]:
        """The addresses of the array's first byte and of the byte after its last."""
        raise NotImplementedError

    def mark_written(self, out: Array) -> None:  # noqa: B027
        """Tells the framework that `out` has changed."""
