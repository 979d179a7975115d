"""Each kernel's CUDA source, beside the Python that fills in its parameters."""

from functools import cache
from importlib import resources


@cache
def source_files() -> dict[str, str]:
    """The text of each .cu and .cuh, by its name."""
    files = {
        file.name: file
        for each in (__name__, "tessreduce._runtime.cuda")
        for file in resources.files(each).iterdir()
    }
    return {name: files[name].read_text("utf-8") for name in sorted(files) if ".cu" in name}
