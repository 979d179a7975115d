"""The models that are timed, with their sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from bench.models.dit import Transformer
from bench.models.generator import Generator
from bench.models.operations import CONVERTED, PATCHED, Operations
from bench.models.stylegan import Synthesis
from bench.models.video import VideoDecoder


@dataclass(frozen=True)
class Model:
    build: Callable[[], nn.Module]
    batch: int
    dtype: torch.dtype = torch.bfloat16
    memory_format: torch.memory_format = torch.contiguous_format
    ours: Operations = CONVERTED
    is_compiled: bool = False
    is_host_bound: bool = False
    has_atomics: bool = False
    """Whether it is also run with gradients by atomic adds."""


_STYLEGAN = Model(
    partial(Synthesis, 32, (512, 512, 256, 128)), 32, memory_format=torch.channels_last
)
_DIT = Model(partial(Transformer, depth=4, width=1152, heads=16, tokens=1024), 32)
_patched = partial(Model, ours=PATCHED)

MODELS = {
    "generator-reflect": _patched(partial(Generator, "reflect", (256, 256)), 16),
    "generator-circular": _patched(partial(Generator, "circular", (256, 256)), 16),
    "generator-tiny": _patched(partial(Generator, "reflect", (64, 64)), 1, is_host_bound=True),
    "generator-untuned": _patched(
        partial(Generator, "replicate", (200, 312), 48, upsamples=False), 12
    ),
    "video-decoder": _patched(partial(VideoDecoder, (5, 32, 32), (512, 256, 128)), 1),
    "stylegan2": _STYLEGAN,
    "stylegan2-tiny": replace(
        _STYLEGAN, build=partial(Synthesis, 4, (512,) * 4), batch=2, is_host_bound=True
    ),
    "stylegan2-weights": Model(
        partial(Synthesis, 4, (512, 512, 512, 256, 128), scales_weights=True),
        16,
        torch.float32,
        is_host_bound=True,
        has_atomics=True,
    ),
    "dit": _DIT,
    "dit-compiled": replace(_DIT, is_compiled=True),
}
