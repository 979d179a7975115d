"""Compiles a kernel variant with NVRTC, which needs no GPU, and keeps the result on disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cuda.bindings import nvrtc

from ..._core.errors import INSTALL_CUDA
from .kernels import source_files
from .launch import Variant

_DIGEST_BYTES = hashlib.sha256().digest_size


def cubin(variant: Variant, architecture: str) -> bytes:
    """From the disk cache if it is there and intact. A cache that can't be used is done without."""
    source = variant.source()
    key = repr((source, architecture, nvrtc_version(), source_files()))
    name = f"{variant.kernel}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin"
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
    names, texts = ([*map(str.encode, each)] for each in zip(*source_files().items()))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"variant.cu", len(names), texts, names)
    options = [b"--std=c++17", f"--gpu-architecture={architecture}".encode()]
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failed:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(
                f"NVRTC could not compile a kernel for {architecture}. If it does not know that "
                f"GPU, {INSTALL_CUDA}.\n{log[:-1].decode(errors='replace')}"
            )
        image = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, image)
        return bytes(image)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def _write_atomically(path: Path, contents: bytes) -> None:
    """Another process sees the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        draft = Path(private) / "draft"
        draft.write_bytes(contents)
        draft.replace(path)
