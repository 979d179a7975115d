"""Finds the CUDA source of an operation's kernels."""

from functools import cache
from importlib import resources


@cache
def source_files(package: str) -> dict[str, str]:
    """Returns the text of each .cu and .cuh in `package`, and of the shared headers, by name."""
    folders = map(resources.files, (__name__.rpartition(".")[0], package))
    files = {file.name: file for folder in folders for file in folder.iterdir()}
    return {name: files[name].read_text("utf-8") for name in sorted(files) if ".cu" in name}
