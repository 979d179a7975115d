"""The hardware and versions behind a run."""

import os
import platform
from importlib import import_module, metadata

_DISTRIBUTIONS = (
    "numpy",
    "torch",
    "triton",
    "torchvision",
    "transformers",
    "jax",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cuda-bindings",
    "nvmath-python",
    "cutensor-cu12",
    "cutensor-cu13",
)


def describe(gpu: bool) -> dict[str, str]:
    """The device's name, then versions."""
    import tessreduce

    facts = {"device": f"{os.cpu_count()} {platform.machine()} cores"}
    if gpu:
        import torch

        facts = {"device": torch.cuda.get_device_name(), "cuda": str(torch.version.cuda)}
    facts |= {"python": platform.python_version(), "tessreduce": tessreduce.__version__}
    for name in _DISTRIBUTIONS if gpu else ("numpy",):
        if found := next(iter(metadata.distributions(name=name)), None):
            facts[name] = found.version
    return facts


def missing_for_gpu() -> str | None:
    """What a GPU suite needs and lacks, if anything."""
    try:
        torch = import_module("torch")
        import_module("cupy")
    except ImportError as error:
        return error.name or str(error)
    return None if torch.cuda.is_available() else "a GPU that PyTorch can use"
