"""Every framework, device and backend, behind one interface.

Arrays travel by plain copies of their whole allocation, so that strides, misalignment, guard
bands and subnormals all arrive as they were, and no framework has a kernel to compile.
"""

import importlib
import math
import tracemalloc
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import pytest

import tessreduce

from .host import POISON, WIDE_FLOATS, allocation, dense_strides

STALL_CYCLES = 10**9
"""About half a second."""

_STALL_SOURCE = """
extern "C" __global__ void stall(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


@dataclass(frozen=True)
class Target:
    device: str
    backend: str

    framework = ""
    negative_strides = True

    def __repr__(self):
        where = f"torch-{self.device}" if self.framework == "torch" else self.framework
        return f"{where}-{self.backend}" if self.on_gpu else where

    @property
    def on_gpu(self):
        return self.device == "cuda"

    @property
    def xp(self):
        return importlib.import_module(self.framework)

    @property
    def as_bytes(self):
        return {"dtype": np.uint8}

    @property
    def marks(self):
        marks = [pytest.mark.needs(self.framework)]
        marks += [pytest.mark.gpu] if self.on_gpu else []
        return marks + ([pytest.mark.cutensor] if self.backend == "cutensor" else [])

    def backward(self, grad, src_dims, **options):
        """`tessreduce.backward` on this target's backend and no other."""
        backend = self.backend if self.on_gpu else "auto"
        assert tessreduce.plan(grad, src_dims, backend=backend, **options).backend == self.backend
        return tessreduce.backward(grad, src_dims, backend=backend, **options)

    def fold(self, values, src_dims, **options):
        """`backward` from a NumPy array to a NumPy array."""
        return self.get(self.backward(self.put(values), src_dims, **options))

    def repeating(self, pattern, shape):
        """A C-contiguous array of any size, made on the device: `pattern`, over and over."""
        nbytes = math.prod(shape) * pattern.itemsize
        memory = self.xp.empty(nbytes, **self.as_bytes)
        filled = min(pattern.nbytes, nbytes)
        self.copy(memory[:filled], self.upload(pattern.view(np.uint8)[:filled]))
        while count := min(filled, nbytes - filled):
            self.copy(memory[filled : filled + count], memory[:count])
            filled += count
        return self.view(memory, shape, pattern.dtype, 0, dense_strides(shape, pattern.itemsize))

    def put(self, values):
        """An array with the values, the strides and the surroundings of a NumPy array."""
        memory, start = allocation(values)
        return self.view(self.upload(memory), values.shape, values.dtype, start, values.strides)

    def get(self, array):
        """A NumPy array with the values, the strides and the surroundings of `array`."""
        memory, start, strides = self.download(array)
        start = 0 if 0 in array.shape else start
        dtype = str(array.dtype).removeprefix("torch.")
        return np.ndarray(tuple(array.shape), dtype, memory, start, strides)

    def bytes_around(self, array):
        """A copy of the whole allocation that `array` views."""
        return self.download(array)[0]

    def poison_free_memory(self, nbytes):
        """Makes it likely that the next allocation of this size starts out as NaNs."""
        self.upload(np.full(nbytes, POISON, np.uint8))

    def copy(self, destination, source):
        """On the current stream, without waiting."""
        self.xp.copyto(destination, source)

    def new_stream(self):
        """A context whose stream does not synchronise with the default one."""
        return nullcontext()

    def stall(self):
        """Keeps the current stream busy for `STALL_CYCLES`."""

    def dtype(self, name):
        return np.dtype(name)

    def promote(self, a, b):
        """The dtype of the framework's own product."""
        return (np.ones(1, a) * np.ones(1, b)).dtype.name

    def sum_dtype(self, name):
        """The dtype of the framework's own sum."""
        return np.zeros(1, name).sum().dtype.name

    def owns(self, array):
        return type(array) is self.xp.ndarray


class NumPy(Target):
    framework = "numpy"

    def upload(self, memory):
        return memory.copy()

    def download(self, array):
        memory, start = allocation(array)
        return memory.copy(), start, array.strides

    def view(self, memory, shape, dtype, start, strides):
        """`memory` is a flat array of bytes. `start` and `strides` are in bytes."""
        return np.ndarray(shape, dtype, memory, start, strides)

    def memory_taken_by(self, call):
        """The most bytes that `call` holds at once."""
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


class CuPy(Target):
    framework = "cupy"

    def upload(self, memory):
        return self.xp.asarray(memory, blocking=True)

    def download(self, array):
        whole = self.xp.cuda.MemoryPointer(array.data.mem, 0)
        memory = self.xp.ndarray((array.data.mem.size,), np.uint8, whole)
        return memory.get(), array.data.ptr - whole.ptr, array.strides

    def view(self, memory, shape, dtype, start, strides):
        pointer = memory.data + start if start else memory.data
        return self.xp.ndarray(shape, dtype, pointer, strides=strides)

    def to_host(self, array):
        """Copies only the elements of a contiguous array."""
        return array.get()

    def memory_taken_by(self, call):
        pool = self.xp.cuda.MemoryPool()
        with self.xp.cuda.using_allocator(pool.malloc):
            call()
        self.synchronize()
        return pool.total_bytes()

    def memory_in_use(self):
        return self.xp.get_default_memory_pool().used_bytes()

    def new_stream(self):
        return self.xp.cuda.Stream(non_blocking=True)

    def stall(self):
        self.xp.RawKernel(_STALL_SOURCE, "stall")((1,), (1,), (np.int64(STALL_CYCLES),))

    def stream_is_busy(self):
        return not self.xp.cuda.get_current_stream().done

    def synchronize(self):
        self.xp.cuda.runtime.deviceSynchronize()

    def capture(self, call):
        """Captures `call` on the current stream. Returns its result and a function to replay it."""
        stream = self.xp.cuda.get_current_stream()
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
        return result, lambda: graph.launch(stream)


class Torch(Target):
    framework = "torch"
    negative_strides = False

    @property
    def as_bytes(self):
        return {"dtype": self.xp.uint8, "device": self.device}

    def upload(self, memory):
        return self.xp.empty(memory.size, **self.as_bytes).copy_(self.xp.from_numpy(memory))

    def download(self, array):
        memory = array.new_empty(0, dtype=self.xp.uint8).set_(array.untyped_storage())
        size = array.element_size()
        strides = tuple(stride * size for stride in array.stride())
        return memory.to("cpu", copy=True).numpy(), array.storage_offset() * size, strides

    def view(self, memory, shape, dtype, start, strides):
        size = np.dtype(dtype).itemsize
        strides = [stride // size for stride in strides]
        array = memory.new_empty(0, dtype=self.dtype(dtype))
        return array.set_(memory.untyped_storage(), start // size, shape, strides)

    def to_host(self, array):
        return array.cpu().numpy()

    def copy(self, destination, source):
        destination.copy_(source)

    def memory_taken_by(self, call):
        """On a CPU, the most bytes that any one operator allocates."""
        if not self.on_gpu:
            with self.xp.autograd.profiler.profile(profile_memory=True) as profile:
                call()
            return max(event.cpu_memory_usage for event in profile.function_events)
        before = self.memory_in_use()
        self.xp.cuda.reset_peak_memory_stats()
        call()
        return self.xp.cuda.max_memory_allocated() - before

    def memory_in_use(self):
        return self.xp.cuda.memory_allocated()

    @contextmanager
    def new_stream(self):
        with self.xp.cuda.stream(self.xp.cuda.Stream()) if self.on_gpu else nullcontext():
            yield

    def stall(self):
        if self.on_gpu:
            self.xp.cuda._sleep(STALL_CYCLES)

    def stream_is_busy(self):
        return not self.xp.cuda.current_stream().query()

    def synchronize(self):
        self.xp.cuda.synchronize()

    def capture(self, call):
        graph = self.xp.cuda.CUDAGraph()
        with self.xp.cuda.graph(graph, stream=self.xp.cuda.current_stream()):
            result = call()
        return result, graph.replay

    def dtype(self, name):
        return getattr(self.xp, np.dtype(name).name)

    def promote(self, a, b):
        return str(self.xp.promote_types(self.dtype(a), self.dtype(b))).removeprefix("torch.")

    def sum_dtype(self, name):
        return "int64" if "int" in name else name

    def owns(self, array):
        return type(array) is self.xp.Tensor and array.device.type == self.device


NUMPY = NumPy("cpu", "array-api")
TORCH_CPU = Torch("cpu", "array-api")
CPU = (NUMPY, TORCH_CPU)
KERNEL, CUTENSOR, GPU_ARRAY_API = (
    (CuPy("cuda", backend), Torch("cuda", backend))
    for backend in ("kernel", "cutensor", "array-api")
)
NATIVE = KERNEL + CUTENSOR
GPU = NATIVE + GPU_ARRAY_API
ALL = CPU + GPU
ALL_BUT_CUTENSOR = CPU + KERNEL + GPU_ARRAY_API
FRAMEWORKS = CPU + KERNEL
"""One for each kind of array and device, for the functions that take no `backend`."""


def on(targets):
    """Runs a test once for each target."""
    return pytest.mark.parametrize(
        "target", [pytest.param(target, id=repr(target), marks=target.marks) for target in targets]
    )


def on_each(name, values, targets_for):
    """Runs a test once for each of `values`, and each target in `targets_for(value)`."""
    pairs = [(target, value) for value in values for target in targets_for(value)]
    return pytest.mark.parametrize(
        ("target", name), [pytest.param(t, v, id=f"{t}-{v}", marks=t.marks) for t, v in pairs]
    )


def summing(dtype):
    """The targets that sum this dtype."""
    return ALL if dtype in WIDE_FLOATS else ALL_BUT_CUTENSOR
