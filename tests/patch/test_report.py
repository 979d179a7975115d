"""What a patch says about the calls that it saw."""

import re

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from tests.support.patching import assert_same, counts, device, device_as_shipped, image
from torch import nn

import tessreduce
from tessreduce._patch import ledger

__all__ = ["device", "device_as_shipped"]
pytestmark = pytest.mark.needs("torch")

WOULD_TAKE = "stock: not on a GPU, where it would be ours"


def rows(patch):
    header, *lines = (re.split(r" {2,}", line) for line in str(patch).splitlines())
    assert header == ["operation", "calls", "input", "MB", "runs on"]
    return lines


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_with_no_calls_it_is_one_line():
    with tessreduce.patch_torch() as patch:
        nn.Conv2d(3, 3, 1, bias=False)(image("cpu"))
    assert str(patch) == "No operation that the patch covers was called."


def test_it_shows_what_was_called_and_why_any_stayed_stock(device):
    x = image(device)
    with tessreduce.patch_torch(exclude="tile") as patch:
        for _ in range(1000):
            F.pad(x, (1, 1))
        F.pad(x, (1, 1, 1, 1), "reflect"), x.tile(2)
    assert [row[:3] + row[4:] for row in rows(patch)] == [
        ["pad", "1", "(2, 3, 4, 5) float32", "ours"],
        [
            "pad",
            "1,000",
            "such as (2, 3, 4, 5) float32",
            "stock: constant padding has no gradient to sum",
        ],
        ["tile", "1", "(2, 3, 4, 5) float32", "stock: excluded"],
    ]


def test_meta_tensors_show_what_a_gpu_would_take():
    conv = nn.Conv2d(64, 64, 3, device="meta")
    with tessreduce.patch_torch() as patch:
        for batch in 1, 2, 512, 512:
            conv(meta(batch, 64, 32, 32))
        F.interpolate(meta(8, 150, 128, 128, dtype=torch.bfloat16), 512, mode="bilinear")
        F.interpolate(meta(8, 150, 128, 128, dtype=torch.uint8), 512)
        F.adaptive_avg_pool2d(meta(8, 150, 128, 128), 1)
    assert rows(patch) == [
        ["interpolate", "1", "(8, 150, 128, 128) bfloat16", "39.32", WOULD_TAKE],
        [
            "interpolate",
            "1",
            "(8, 150, 128, 128) uint8",
            "19.66",
            "stock: we leave this dtype to PyTorch",
        ],
        [
            "adaptive_avg_pool",
            "1",
            "(8, 150, 128, 128) float32",
            "78.64",
            "stock: global pooling is a mean, which is fast and repeatable",
        ],
        ["conv_bias", "2", "(512, 64, 32, 32) float32", "134.22", WOULD_TAKE],
        ["conv_bias", "2", "such as (2, 64, 32, 32) float32", "0.52", "stock: too small to gain"],
    ]


def test_cpu_tensors_stay_stock_and_show_it_too():
    patch = assert_same(lambda: F.pad(torch.ones(1, 64, 256, 256), (1, 1, 1, 1), "reflect"))
    assert rows(patch) == [["pad", "1", "(1, 64, 256, 256) float32", "16.78", WOULD_TAKE]]


@pytest.mark.parametrize("most_tallies", [12, 4096])
def test_many_shapes_take_few_rows_and_bounded_memory(most_tallies, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_TALLIES", most_tallies)
    with tessreduce.patch_torch() as patch:
        for length in range(100_000, 100_050):
            F.pad(meta(1, 64, length), (3, 3), "reflect")
    assert len(patch._ledger.tallies) <= most_tallies + 1
    assert counts(patch) == {"pad": (0, 50)}
    assert len(rows(patch)) == 6
    assert "(1, 64, 100049)" in rows(patch)[0][2]
    assert sum(int(row[1]) for row in rows(patch)) == 50
