"""The names of the operations that the patch can take. They are known without PyTorch."""

from collections.abc import Iterable

from tessreduce._core.errors import shown

NAMES = (
    "pad",
    "interpolate",
    "adaptive_avg_pool",
    "conv_bias",
    "repeat",
    "tile",
    "repeat_interleave",
)


def as_names(exclude: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(exclude, Iterable):
        raise TypeError(f"exclude is {shown(exclude)}; pass an operation's name, or several")
    names = [exclude] if isinstance(exclude, str) else [*exclude]
    for name in names:
        if not (isinstance(name, str) and name in NAMES):
            raise ValueError(f"exclude holds {shown(name)}; choose from {', '.join(NAMES)}")
    return frozenset(names)
