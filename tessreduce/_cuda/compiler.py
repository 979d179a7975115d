"""Compiles a kernel variant with NVRTC, which needs no GPU, and keeps the result on disk.

CuPy's `RawKernel` would not do: it forces `-ftz=true`, which flushes subnormals, and its cache
does not notice a change in an included file.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path

from cupy.cuda import nvrtc

from .._errors import INSTALL_CUDA
from .._planner.kernel.launch import Variant

_DIGEST_BYTES = hashlib.sha256().digest_size


def cubin(variant: Variant, architecture: str) -> bytes:
    """From the disk cache if it is there and intact. A cache that can't be used is done without."""
    source = variant.source()
    key = repr((source, architecture, nvrtc.getVersion(), _kernel_files()))
    name = f"{variant.family}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin"
    with suppress(OSError, RuntimeError):  # `Path.home` raises the second
        stored = (cache_directory() / name).read_bytes()
        image, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(image).digest() == digest:
            return image
    image = compile_source(source, architecture)
    with suppress(OSError, RuntimeError):
        _write_atomically(cache_directory() / name, image + hashlib.sha256(image).digest())
    return image


def cache_directory() -> Path:
    if chosen := os.environ.get("TESSREDUCE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tessreduce"


def compile_source(source: str, architecture: str) -> bytes:
    files = _kernel_files()
    program = nvrtc.createProgram(
        source, "variant.cu", [text.encode() for text in files.values()], [*map(str.encode, files)]
    )
    try:
        nvrtc.compileProgram(program, ["--std=c++17", f"--gpu-architecture={architecture}"])
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, a zero
    except nvrtc.NVRTCError as error:
        raise RuntimeError(
            f"NVRTC could not compile a kernel for {architecture}. If it does not know that GPU, "
            f"{INSTALL_CUDA}.\n{nvrtc.getProgramLog(program)}"
        ) from error
    finally:
        nvrtc.destroyProgram(program)


@cache
def _kernel_files() -> dict[str, str]:
    files = (resources.files("tessreduce") / "_kernels").iterdir()
    sources = {file.name: file for file in files if file.name.endswith((".cu", ".cuh"))}
    return {name: sources[name].read_text("utf-8") for name in sorted(sources)}


def _write_atomically(path: Path, contents: bytes) -> None:
    """Another process sees the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        draft = Path(private) / "draft"
        draft.write_bytes(contents)
        draft.replace(path)
