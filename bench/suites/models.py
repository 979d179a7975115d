"""Whole training steps on random data, with stock operations and with ours."""

import gc
import operator
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count

import torch
from torch import Tensor

from bench import timing
from bench.clock import wall_times
from bench.contenders.peers.atomic import with_atomics
from bench.contenders.peers.pytorch import deterministic_mode
from bench.inputs import DEVICE
from bench.models.catalogue import MODELS, Model
from bench.models.checking import Reference, in_float32, without_tf32
from bench.models.operations import PATCHED, STOCK, Operations
from bench.models.training import Setup, Trainer
from bench.results import (
    AUTO,
    COMPILED,
    COMPILED_OURS,
    CONTROL,
    NATIVE,
    Row,
    chosen,
    entry,
    is_skipped,
    progress,
    recording,
    verdict,
)
from bench.timing import Job
from bench.warming import FirstCalls

Step = Callable[[], None]

_ATOMIC = "atomic"
_CHECKED = AUTO, _ATOMIC
_ROUNDS_FOR_EACH_PROFILE = 3

_MULTIPLY, _ADD = (partial(with_atomics, op) for op in (operator.mul, operator.add))
_WITH_ATOMICS = Operations(_MULTIPLY, _ADD, lambda x, s, b: _ADD(_MULTIPLY(x, s), b), _MULTIPLY)


def run(options: Namespace) -> Iterator[Row]:
    # Launches can stay slower once the profiler has run, so the models that would feel it go first.
    models = chosen(options.models, MODELS).items()
    for name, model in sorted(models, key=lambda pair: not pair[1].is_host_bound):
        progress(name)
        row = _new_row(name, model)
        setups = _setups(model, options)
        setups = {k: setups[k] for k in setups if not is_skipped(row, k, options.skipped)}
        for measure in _check, _time:
            with recording(row, AUTO), _mode(model):
                measure(row, model, setups)
        yield row


def first_calls(options: Namespace) -> FirstCalls:
    """Inductor's come first, and then those that compile only our kernels."""
    slow, quick = {}, {}
    for name, model in chosen(options.models, MODELS).items():
        row, setups = _new_row(name, model), _setups(model, options)
        for turn, (contender, setup) in enumerate(setups.items()):
            calls = slow if setup.compilation else quick
            if contender == AUTO:
                calls[entry(row, "the check")] = partial(_rehearse_check, model, setup)
            if contender == AUTO or (setup.compilation and contender != CONTROL):
                cuts = _cuts(model, turn, len(setups))
                calls[entry(row, contender)] = partial(_rehearse, model, setup, cuts)
    return slow | quick


def _new_row(name: str, model: Model) -> Row:
    return {
        "name": name,
        "dtype": str(torch.bfloat16 if model.autocasts else model.dtype).removeprefix("torch."),
        "group": model.group,
        "change": "patched" if model.ours is PATCHED else "converted",
        "results": {},
    }


def _setups(model: Model, options: Namespace) -> dict[str, Setup]:
    stock = Setup(STOCK, model.compilation)
    setups = {NATIVE: stock, AUTO: Setup(model.ours, model.compilation)}
    if not model.is_deterministic:  # There a stock step takes a second, and noise decides nothing.
        setups[CONTROL] = stock
    if model.has_atomics:
        setups[_ATOMIC] = Setup(_WITH_ATOMICS)
    if model.ours is PATCHED and not model.compilation:
        if options.compiled or options.compiled_patched:
            setups[COMPILED] = Setup(STOCK, "whole")
        if options.compiled_patched:
            setups[COMPILED_OURS] = Setup(PATCHED, "whole")
    return setups


def _mode(model: Model) -> AbstractContextManager:
    """Stock has no deterministic form of some of the models' operations, such as their loss."""
    return deterministic_mode(warn_only=True) if model.is_deterministic else nullcontext()


def _check(row: Row, model: Model, setups: Mapping[str, Setup]) -> None:
    with without_tf32():
        trainer = Trainer(in_float32(model), DEVICE)
        reference = Reference(trainer)
        row["share_compared"] = reference.share_compared
        for contender in filter(setups.get, _CHECKED):
            with recording(row, contender) as result:
                with setups[contender].counting() as counts:
                    error = reference.error(trainer.gradients(setups[contender]))
                result |= verdict(contender, error, reference.tolerance)
                result |= {"error": error, "tolerance": reference.tolerance, "checked": counts}


def _time(row: Row, model: Model, setups: Mapping[str, Setup]) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    held_already = _requested_bytes("current")
    trainer, steps = Trainer(model, DEVICE), {}
    for turn, (contender, setup) in enumerate(setups.items()):
        with recording(row, contender) as result:
            step = trainer.stepper(setup, _cuts(model, turn, len(setups)))
            with setup.counting() as counts:
                _run_and_wait(step)
            result["counts"], steps[contender] = counts, step

    @contextmanager
    def watching_memory(contender: str) -> Iterator[None]:
        torch.cuda.reset_peak_memory_stats()
        with setups[contender].operations.setting():
            yield
        row["results"][contender]["peak_bytes"] = _requested_bytes("peak") - held_already

    # The least of many host-bound steps is a matter of luck, so the median is kept.
    waited_for = {contender: partial(_run_and_wait, step) for contender, step in steps.items()}
    for contender, us in wall_times(waited_for, model.rounds, setting=watching_memory).items():
        row["results"][contender]["us"] = us

    jobs = {name: Job(partial(_run_in_setting, setups[name], steps[name])) for name in steps}
    if not model.is_host_bound:
        _profile(row, jobs, model.rounds // _ROUNDS_FOR_EACH_PROFILE)
    elif not model.has_new_lengths:
        _replay(row, {name: job for name, job in jobs.items() if not setups[name].compilation})


def _cuts(model: Model, turn: int, contenders: int) -> Iterator[int] | None:
    """Deals out lengths so that no two steps share one, and each pays for all its own plans.

    The deal rotates, so that nobody gets only odd lengths, or always the longest of a round.
    """
    if not model.has_new_lengths:
        return None
    return (contenders * lap + (turn + lap) % contenders for lap in count())


def _profile(row: Row, jobs: Mapping[str, Job], rounds: int) -> None:
    turns = {(contender, lap): job for lap in range(rounds) for contender, job in jobs.items()}
    times = timing.device_times(turns, calls=1, warm_up=False)
    for contender in jobs:
        with recording(row, contender) as result:
            samples = [timing.unwrap(times[contender, lap]) for lap in range(rounds)]
            result["gpu_us"] = statistics.median(samples)


def _replay(row: Row, jobs: Mapping[str, Job]) -> None:
    for contender, job in jobs.items():
        # The atomic kernel runs on CuPy's stream, which autograd's own threads would not share.
        with torch.autograd.set_multithreading_enabled(False), recording(row, contender) as result:
            result["graph_us"] = timing.graph_time(job, calls=1, replays=9)


def _requested_bytes(which: str) -> int:
    return torch.cuda.memory_stats().get(f"requested_bytes.all.{which}", 0)


def _run_and_wait(step: Step) -> None:
    step()
    torch.cuda.synchronize()


def _run_in_setting(setup: Setup, step: Step) -> None:
    with setup.operations.setting():
        step()


def _rehearse(model: Model, setup: Setup, cuts: Iterator[int] | None = None) -> None:
    """Takes the steps that compile: the first, or the first few if lengths change."""
    with _mode(model):
        step = Trainer(model, DEVICE).stepper(setup, cuts)
        with setup.operations.setting(), _forgetting_activations():
            for _ in range(4 if cuts else 1):
                step()


def _rehearse_check(model: Model, setup: Setup) -> None:
    with without_tf32():
        _rehearse(in_float32(model), setup)


def _forgetting_activations() -> AbstractContextManager:
    """Gives the backward pass noise for its activations, so that many workers fit on one GPU."""

    def forget(x: Tensor) -> Callable[[], Tensor]:
        if not x.is_floating_point():  # Indices must stay valid.
            return partial(Tensor.detach, x.detach())
        span = x.untyped_storage().nbytes() // x.itemsize
        noise = partial(torch.rand, span, dtype=x.dtype, device=x.device)
        layout = x.shape, x.stride(), x.storage_offset()
        return lambda: noise().as_strided(*layout)

    return torch.autograd.graph.saved_tensors_hooks(forget, operator.call)
