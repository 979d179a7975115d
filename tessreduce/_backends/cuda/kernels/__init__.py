"""Each kernel's CUDA source, beside the Python that fills in its parameters.

expand     `forward`, `add` and `multiply`
rows       a reduction in which the threads that share an output add their sums with shuffles
columns    a reduction in which a block sums a window of the inner axis in shared memory
direct     a reduction in which a thread gathers all the terms of several outputs
reduce     what those three share, and `problem`, what one launch of them has to do
"""

from functools import cache
from importlib import resources


@cache
def source_files() -> dict[str, str]:
    """The text of each .cu and .cuh, by its name."""
    files = {file.name: file for file in resources.files(__name__).iterdir()}
    return {name: files[name].read_text("utf-8") for name in sorted(files) if ".cu" in name}
