"""Whole training steps on random data, with stock operations and with ours."""

import copy
import operator
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn

from bench.clock import wall_times
from bench.contenders.peers.atomic import with_atomics
from bench.contenders.peers.pytorch import compile_static
from bench.inputs import DEVICE
from bench.models.catalogue import MODELS, Model
from bench.models.operations import PATCHED, STOCK, Operations
from bench.results import AUTO, NATIVE, Row, chosen, progress, recording, verdict
from bench.timing import Job, graph_time

_TF32_ERROR = 2e-3  # Even float32 convolutions round their inputs.
_ROUNDS, _HOST_BOUND_ROUNDS = 20, 60

_MULTIPLY, _ADD = (partial(with_atomics, op) for op in (operator.mul, operator.add))
_ATOMIC = Operations(_MULTIPLY, _ADD, lambda x, s, b: _ADD(_MULTIPLY(x, s), b), _MULTIPLY)


def run(options: Namespace) -> Iterator[Row]:
    for name, model in chosen(options.models, MODELS).items():
        progress(name)
        yield _contest(name, model)


def _contest(name: str, model: Model) -> Row:
    contenders = {NATIVE: STOCK, AUTO: model.ours}
    if model.has_atomics:
        contenders["atomic"] = _ATOMIC
    row: Row = {"name": name, "dtype": str(model.dtype).removeprefix("torch."), "results": {}}
    row["change"] = "patched" if model.ours is PATCHED else "converted"

    def setting(contender: str) -> AbstractContextManager:
        return contenders[contender].setting()

    trainer, steps, tolerance = _Trainer(model), {}, float("inf")
    for contender, operations in contenders.items():
        with recording(row, contender) as result, setting(contender):
            error = trainer.gradient_error(operations)
            result |= verdict(contender, error, tolerance)
            if contender == NATIVE:
                tolerance = 2 * error + _TF32_ERROR
            if "wrong" not in result:
                steps[contender] = partial(trainer.step, operations)
    del trainer.expected

    waited_for = {contender: partial(_run_and_wait, step) for contender, step in steps.items()}
    wall_times(waited_for, rounds=2, setting=setting)
    # The least of many host-bound steps is a matter of luck, so the median is kept.
    rounds = _HOST_BOUND_ROUNDS if model.is_host_bound else _ROUNDS
    for contender, microseconds in wall_times(waited_for, rounds, setting=setting).items():
        torch.cuda.reset_peak_memory_stats()
        with setting(contender):
            steps[contender]()
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
        row["results"][contender] |= {"us": microseconds, "peak_bytes": peak}
    for contender, step in steps.items() if model.is_host_bound else ():
        # The atomic kernel runs on CuPy's stream, which autograd's own threads would not share.
        one_thread = torch.autograd.set_multithreading_enabled(False)
        with one_thread, recording(row, contender) as result, setting(contender):
            result["graph_us"] = graph_time(Job(step), calls=1, replays=9)
    return row


def _run_and_wait(step: Callable[[], None]) -> None:
    step()
    torch.cuda.synchronize()


class _Trainer:
    """Fits a model to one batch of random targets, with Adam."""

    def __init__(self, model: Model) -> None:
        torch.manual_seed(0)
        with torch.device(DEVICE):
            self._network = model.build().to(model.dtype, memory_format=model.memory_format)
            self._inputs = [each.to(model.dtype) for each in self._network.example(model.batch)]
        with torch.no_grad():
            self._target = torch.randn_like(self._network(STOCK, *self._inputs))
        wide = copy.deepcopy(self._network).float()
        self.expected = self._gradients(wide, STOCK, [each.float() for each in self._inputs])
        for block in self._network.blocks if model.is_compiled else ():
            block.forward = compile_static(block.forward)
        self._optimizer = torch.optim.Adam(
            self._network.parameters(), lr=1e-4, fused=True, capturable=True
        )

    def gradient_error(self, operations: Operations) -> float:
        """The worst parameter's, normwise, against stock operations in float32."""
        pairs = zip(self._gradients(self._network, operations, self._inputs), self.expected)
        errors = [(found - known).norm() / known.norm() for found, known in pairs]
        return torch.stack(errors).max().item()

    def step(self, operations: Operations) -> None:
        self._loss(self._network(operations, *self._inputs)).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _gradients(
        self, network: nn.Module, operations: Operations, inputs: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            self._loss(network(operations, *inputs)), [*network.parameters()]
        )

    def _loss(self, output: Tensor) -> Tensor:
        return nn.functional.mse_loss(output, self._target.to(output.dtype))
