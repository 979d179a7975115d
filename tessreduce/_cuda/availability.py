"""Whether the CUDA backends can run here, and if not, what would mend it.

A broken install can fail in any way while it loads, hence the wide `except` clauses.
"""

import importlib
from functools import cache

from .._errors import INSTALL_CUDA


@cache
def why_no_cupy() -> str | None:
    try:
        importlib.import_module("cupy")
    except Exception as error:
        return f"CuPy could not be loaded ({_brief(error)}); {INSTALL_CUDA}"
    return None


@cache
def why_no_gpu() -> str | None:
    if reason := why_no_cupy():
        return reason
    try:
        importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except Exception as error:
        return f"CuPy finds no GPU ({_brief(error)}); install or update the NVIDIA driver"
    return None


@cache
def why_no_kernels() -> str | None:
    if reason := why_no_gpu():
        return reason
    try:
        major, minor = importlib.import_module("cupy").cuda.nvrtc.getVersion()
    except Exception as error:
        return f"NVRTC could not be loaded ({_brief(error)}); {INSTALL_CUDA}"
    if (major, minor) < (12, 1):  # the first with `st.async`
        return f"NVRTC is {major}.{minor} but the kernels need 12.1 or later; {INSTALL_CUDA}"
    return None


@cache
def why_no_cutensor_library() -> str | None:
    if reason := why_no_cupy():
        return reason
    try:
        importlib.import_module(".cutensor", __package__)
    except Exception as error:
        return f"cuTENSOR could not be loaded ({_brief(error)}); {INSTALL_CUDA}"
    return None


def why_no_cutensor() -> str | None:
    return why_no_gpu() or why_no_cutensor_library()


def _brief(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line)))
    return next(lines, type(error).__name__)[:120]
