"""Compiles a kernel variant with NVRTC, which needs no GPU, and keeps the result on disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc

from .launch import Variant
from .params import source_files

_DIGEST_BYTES = hashlib.sha256().digest_size


class Target(NamedTuple):
    capability: int
    """A compute capability such as 90. The kernels use no newer feature, even if the GPU has it."""
    is_ptx: bool = False
    """Whether the driver must finish compiling, for a GPU that NVRTC does not know."""

    def __str__(self) -> str:
        return f"{'compute' if self.is_ptx else 'sm'}_{self.capability}"


def target_for(capability: int) -> Target | None:
    """Return None for a GPU that is older than any that NVRTC supports."""
    known = [each for each in nvrtc.nvrtcGetSupportedArchs()[1] if each <= capability]
    return Target(max(known), is_ptx=capability not in known) if known else None


def compiled(variant: Variant, architecture: str) -> bytes:
    """Return the image from the disk cache if intact, or compile it. Cache errors are ignored."""
    source = variant.source()
    key = repr((source, architecture, nvrtc_version(), source_files(variant.package)))
    suffix = "ptx" if architecture.startswith("compute_") else "cubin"
    name = f"{variant.kernel}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.{suffix}"
    with suppress(OSError, RuntimeError):  # `Path.home` can raise RuntimeError.
        stored = (cache_directory() / name).read_bytes()
        image, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(image).digest() == digest:
            return image
    image = compile_source(source, architecture, variant.package)
    with suppress(OSError, RuntimeError):
        _write_atomically(cache_directory() / name, image + hashlib.sha256(image).digest())
    return image


def cache_directory() -> Path:
    if chosen := os.environ.get("TESSREDUCE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tessreduce"


def compile_source(source: str, architecture: str, package: str) -> bytes:
    names, texts = ([*map(str.encode, each)] for each in zip(*source_files(package).items()))
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"variant.cu", len(names), texts, names)
    options = [b"--std=c++17", f"--gpu-architecture={architecture}".encode()]
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failed:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(
                f"NVRTC could not compile a kernel for {architecture}:\n"
                + log[:-1].decode(errors="replace")
            )
        kind = "PTX" if architecture.startswith("compute_") else "CUBIN"
        image = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{kind}")(program, image)
        return bytes(image)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def _write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        draft = Path(private) / "draft"
        draft.write_bytes(contents)
        draft.replace(path)
