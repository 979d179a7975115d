"""The models suite, on a CPU and with the GPU's timers replaced."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from bench import reports
from bench.results import AUTO, COMPILED, CONTROL, NATIVE, THIRD_PARTY, is_failure

torch = pytest.importorskip("torch")
pytest.importorskip("cupy")

from bench.models.catalogue import MODELS, Model  # noqa: E402
from bench.models.checking import Reference  # noqa: E402
from bench.models.head import SegmentationHead  # noqa: E402
from bench.models.operations import STOCK  # noqa: E402
from bench.models.training import Setup, Trainer  # noqa: E402
from bench.suites import models as suite  # noqa: E402

F = torch.nn.functional
HEAD = Model(partial(SegmentationHead, 64, 8, 3), 2, torch.float32, gives_loss=True)
OPTIONS = SimpleNamespace(models=[], compiled=False, compiled_patched=False, skipped=[])


def with_gradient_scaled(factor):
    """Gives a model's operations, in whose setting each resize has so many times its gradient."""
    stock = F.interpolate

    def resize(x, *arguments, **options):
        return stock(x.detach() + factor * (x - x.detach()), *arguments, **options)

    @contextmanager
    def setting():
        with patch.object(F, "interpolate", resize):
            yield SimpleNamespace(counts={"interpolate": (4, 0), "pad": (0, 0)})

    return STOCK._replace(setting=setting)


@pytest.fixture
def run(monkeypatch):
    def device_times(jobs, **settings):
        return {key: job.call() or 1.0 for key, job in jobs.items()}

    monkeypatch.setattr(suite, "DEVICE", "cpu")
    monkeypatch.setattr(suite.timing, "device_times", device_times)
    for name in "synchronize", "empty_cache", "reset_peak_memory_stats", "memory_stats":
        monkeypatch.setattr(torch.cuda, name, dict)

    def run(**models):
        monkeypatch.setattr(suite, "MODELS", models)
        return [*suite.run(OPTIONS)]

    return run


def test_a_wrong_gradient_or_a_broken_model_fails_only_its_own_row(run):
    broken, wrong, right = run(
        broken=replace(HEAD, build=None),
        wrong=replace(HEAD, ours=with_gradient_scaled(1.01)),
        right=replace(HEAD, ours=with_gradient_scaled(1)),
    )
    assert "failed" in broken["results"][AUTO] and "wrong" in wrong["results"][AUTO]
    assert not is_failure(right)
    assert right["results"][AUTO]["counts"] == {"interpolate": (4, 0)}
    for contender in NATIVE, AUTO, CONTROL:
        assert {"us", "gpu_us", "peak_bytes"} <= right["results"][contender].keys()


def test_the_check_repeats_dropout_and_leaves_out_gradients_that_are_zero():
    def build():
        head = HEAD.build()
        head.classifier.insert(3, torch.nn.Dropout())
        return head

    trainer = Trainer(replace(HEAD, build=build), "cpu")
    reference = Reference(trainer)
    assert reference.error(trainer.gradients(Setup())) < 1e-5
    assert reference.share_compared == 9 / 13  # The norm cancels the four projections' biases.


@pytest.mark.parametrize("contenders", [3, 4])
def test_new_lengths_are_dealt_evenly_and_never_twice(contenders):
    model, laps = MODELS["hifigan-new-lengths"], 2 * contenders
    hands = [[*islice(suite._cuts(model, i, contenders), laps)] for i in range(contenders)]
    assert sorted(cut for hand in hands for cut in hand) == [*range(contenders * laps)]
    assert len({(sum(hand), sum(cut % 2 for cut in hand)) for hand in hands}) == 1


def test_a_worker_rehearses_only_what_compiles(monkeypatch):
    options = SimpleNamespace(**vars(OPTIONS) | {"models": ["swin"], "compiled": True})
    names = [name.partition(", ")[2] for name in suite.first_calls(options)]
    assert names == [COMPILED, "the check", AUTO]
    monkeypatch.setattr(suite, "DEVICE", "cpu")
    suite._rehearse_check(HEAD, Setup())


@pytest.mark.needs("transformers", "torchvision")
@pytest.mark.parametrize(
    ("name", "millions"),
    {
        "upernet": 60,
        "segformer": 27,
        "sam2-encoder": 27,
        "encodec": 15,
        "hifigan": 13,
        "dac": 77,
        "resnet-fpn": 27,
        "mask2former": 47,
        "swin": 28,
        "llama": 1236,
    }.items(),
)
def test_third_party_models_have_their_published_sizes(name, millions):
    with torch.device("meta"):
        task = MODELS[name].build()
    assert round(sum(each.numel() for each in task.parameters()) / 1e6) == millions


def test_the_targets_need_all_ten_models_and_allow_for_the_controls_noise():
    def row(name, ours, control):
        times = {NATIVE: 100, AUTO: ours, CONTROL: control}
        results = {contender: {"us": us, "gpu_us": us} for contender, us in times.items()}
        return {"name": name, "group": THIRD_PARTY, "change": "patched", "results": results}

    def targets(rows):
        record = {"suite": "models", "machine": {"device": ""}, "complete": True, "rows": rows}
        lines = reports.render(record).partition("Targets")[2].splitlines()[2:]
        return [line.split()[:2] for line in lines]

    rows = [row("upernet", 51, 100), row("noisy", 104, 97)]
    assert targets(rows) == [["not", "run"], ["MISSED", "0.510"], ["met", "1.010"]]
    rows = [row(str(index), 85, 100) for index in range(10)]
    assert targets(rows) == [["met", "0.850"], ["met", "0.850"]]
