"""A whole training step of a generator on random data, with three ways to tile."""

import operator
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch

import tessreduce
from bench.clock import wall_times
from bench.generator import LATENT, Generator, Tiling
from bench.inputs import DEVICE
from bench.peers.atomic import with_atomics
from bench.peers.tiled_ops import with_repeat
from bench.results import AUTO, Row, progress, recording, verdict
from bench.timing import Job, graph_time

BATCH = 16
CHANNELS = (512, 512, 512, 256, 128)
_TOLERANCE = 2e-3  # the convolutions round their inputs to TF32


def run(options: Namespace) -> Iterator[Row]:
    tilings = {
        name: Tiling(partial(form, operator.mul), partial(form, operator.add))
        for name, form in {"repeat": with_repeat, "atomic": with_atomics}.items()
    } | {AUTO: Tiling(tessreduce.multiply, tessreduce.add)}
    trainer = _Trainer()
    row: Row = {"name": "generator", "batch": BATCH, "channels": CHANNELS, "results": {}}

    steps = {}
    expected = trainer.gradients(tilings["repeat"])
    for name, tiling in tilings.items():
        progress(f"checking {name}")
        with recording(row, name) as result:
            pairs = zip(trainer.gradients(tiling), expected, strict=True)
            errors = torch.stack([(found - known).norm() / known.norm() for found, known in pairs])
            result |= verdict(name, errors.max().item(), _TOLERANCE)
            if "wrong" not in result:
                steps[name] = partial(trainer.step, tiling)
    del expected

    progress("timing")
    waited_for = {name: partial(_run_and_wait, step) for name, step in steps.items()}
    wall_times(waited_for, rounds=2)
    for name, microseconds in wall_times(waited_for, rounds=15).items():
        torch.cuda.reset_peak_memory_stats()
        steps[name]()
        row["results"][name] |= {
            "us": microseconds,
            "peak_bytes": torch.cuda.max_memory_allocated(),
        }
    for name, step in steps.items():
        # The atomic kernel runs on CuPy's stream, which autograd's own threads would not share.
        with recording(row, name) as result, torch.autograd.set_multithreading_enabled(False):
            result["graph_us"] = graph_time(Job(step), calls=1, replays=9)
    yield row


def _run_and_wait(step: Callable[[], None]) -> None:
    step()
    torch.cuda.synchronize()


class _Trainer:
    """Fits the generator to one batch of random images, with Adam."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        sizes = [4 * 2**level for level in range(len(CHANNELS))]
        with torch.device(DEVICE):
            self._model = Generator(CHANNELS)
            self._latents = torch.randn(BATCH, LATENT)
            self._noises = [torch.randn(BATCH, 1, size, size) for size in sizes]
            self._images = torch.randn(BATCH, 3, sizes[-1], sizes[-1])
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), lr=1e-4, fused=True, capturable=True
        )

    def gradients(self, tiling: Tiling) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(self._loss(tiling), list(self._model.parameters()))

    def step(self, tiling: Tiling) -> None:
        self._loss(tiling).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _loss(self, tiling: Tiling) -> torch.Tensor:
        images = self._model(self._latents, self._noises, tiling)
        return torch.nn.functional.mse_loss(images, self._images)
