"""One rank of test_sharded.py: runs every check, and reports each one's outcome in a file."""

import itertools
import json
import math
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tessreduce

from .operations import CASES, Case, Definition
from .tensors import random

WHOLE = Replicate()
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


class Traffic(TorchDispatchMode):
    """Lists the collectives that this rank starts, with the bytes that it puts into each."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # DTensor goes first, and its collectives come back here
        name = op.name().partition("::")[2]
        talks = "c10d" in op.namespace or op.namespace == "_dtensor"
        if talks and not name.startswith(("wait", "_wrap")):
            self.sent.append((name, args[0].nbytes))
        return op(*args, **(kwargs or {}))


class Rank:
    """This process's view of the meshes. Whole tensors are the same on every rank."""

    def __init__(self, device):
        self.device, self.size = device, dist.get_world_size()
        self.line = DeviceMesh.from_group(dist.group.WORLD, device)
        self.grid = DeviceMesh(device, [[0, 1], [2, 3]]) if self.size == 4 else None

    def random(self, shape, seed=0, dtype=torch.float64):
        return random(shape, self.device, dtype, seed)

    def place(self, whole, *placements):
        """A DTensor whose value is `whole`. No two ranks hold the same term of a `Partial`."""
        mesh = self.line if len(placements) == 1 else self.grid
        whole = whole.detach()
        for axis, placement in enumerate(placements):
            if placement.is_partial():
                ranks, index = mesh.size(axis), mesh.get_coordinate()[axis]
                share = 1 if placement.reduce_op == "avg" else 1 / ranks
                whole = whole * (share + index - (ranks - 1) / 2)
        shards = [WHOLE if placement.is_partial() else placement for placement in placements]
        local = distribute_tensor(whole, mesh, shards, src_data_rank=None).to_local()
        return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())

    def all_reduce(self, nbytes):
        return [("all_reduce", nbytes)] if self.size > 1 else []

    def compare(self, case, placements, cotangent=None, function=None):
        """The result and the gradients against those of one process."""
        wholes = case.inputs(self.device)
        parts = [self.place(whole, *own).requires_grad_() for whole, own in zip(wholes, placements)]
        expected, result = case.defined(*wholes), (function or case.ours)(*parts)
        whole_cotangent = self.random(expected.shape, seed=5)
        cotangent = cotangent or [WHOLE if p.is_partial() else p for p in result.placements]
        gradients = torch.autograd.grad(result, parts, self.place(whole_cotangent, *cotangent))
        assert_close(
            [tensor.detach().full_tensor() for tensor in (result, *gradients)],
            [expected, *torch.autograd.grad(expected, wholes, whole_cotangent)],
            msg=lambda message: f"{case.name} with {placements} and {cotangent}: {message}",
        )


def placements_for(shape):
    return [WHOLE, Partial(), *map(Shard, range(len(shape)))]


def is_refused(case, placements):
    """A weight of grad's size can't be gathered, nor can shards be flattened."""
    if case.name == "repeat-flat":
        return placements[0].is_shard()
    if not case.name.startswith("backward") or case.shapes[1:] != case.shapes[:1]:
        return False
    grad, weight = placements
    return grad.is_shard() and weight.is_shard() and grad != weight


@check
def shards_that_end_inside_a_tile(rank):
    """Each rank checks its own part, so nothing is communicated but one plain all-reduce."""
    whole, src = rank.random((101, 6)), rank.random((7, 4), seed=1)
    x = rank.place(whole, Shard(0))
    scaled = tessreduce.multiply(x, rank.place(src, WHOLE), offset=3, tiled_axes=(0, 1))
    expected = rank.place(Definition.multiply(whole, src, offset=3), Shard(0))
    assert_close(scaled.to_local(), expected.to_local())
    folded = tessreduce.backward(x, (7, 4), offset=3, weight=x).to_local()
    dist.all_reduce(folded)
    assert_close(folded, Definition.backward(whole, (7, 4), offset=3, weight=whole))


@check
def every_placement_of_every_operand(rank):
    """The extents are so small that shards are uneven, end inside a tile, or hold nothing."""
    for case in CASES.values():
        for placements in itertools.product(*map(placements_for, case.shapes)):
            if not is_refused(case, placements):
                rank.compare(case, [[placement] for placement in placements])


@check
def every_placement_of_the_incoming_gradient(rank):
    for name in (
        "forward",
        "backward-weight",
        "add-broadcast",
        "multiply",
        "multiply-shared",
        "affine",
        "affine-gated",
        "pad",
        "repeat",
        "backward-modes",
        "multiply-blocks",
    ):
        case = CASES[name]
        shape = case.defined(*case.inputs()).shape
        for first, cotangent in itertools.product((WHOLE, Shard(0)), placements_for(shape)):
            rank.compare(case, [[first], [WHOLE], [WHOLE]], [cotangent])


@check
def partial_averages(rank):
    for name in ("backward", "add", "multiply", "affine"):
        rank.compare(CASES[name], [[Partial("avg")], [WHOLE], [WHOLE]])
    rank.compare(CASES["add"], [[Shard(1)], [Partial("avg")]])


@check
def meshes_of_two_axes(rank):
    weighted = Case(
        "backward", ((5, 7), (1, 7)), lambda t, g, w: t.backward(g, (5, 3), offset=(1,), weight=w)
    )
    for case in (weighted, CASES["add"], CASES["multiply-shared"], CASES["affine"]):
        others = itertools.cycle([[WHOLE, WHOLE], [Shard(0), Partial()], [WHOLE, Shard(0)]])
        for first in itertools.product(placements_for(case.shapes[0]), repeat=2):
            rank.compare(case, [first, next(others), next(others)])


@check
def a_small_weight_does_not_make_a_nested_shard_move(rank):
    whole, weight = rank.random((48, 36)), rank.random((48, 1))
    grad = rank.place(whole, WHOLE, Shard(0))
    with Traffic() as traffic:
        result = tessreduce.backward(grad, (5, 5), weight=rank.place(weight, Shard(0), WHOLE))
    assert [nbytes for _, nbytes in traffic.sent] == [24 * 8]
    assert_close(result.full_tensor(), Definition.backward(whole, (5, 5), weight=weight))


@check
def second_derivatives(rank):
    def penalty_gradients(function, inputs):
        gradients = torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in gradients), inputs)

    for name, placements in [
        ("multiply", (Shard(1), WHOLE)),
        ("multiply-shared", (WHOLE, Shard(0))),
        ("backward-broadcast-weight", (Shard(1), WHOLE)),
        ("affine", (Shard(1), WHOLE, WHOLE)),
    ]:
        case = CASES[name]
        wholes = case.inputs(rank.device)
        parts = [rank.place(*each).requires_grad_() for each in zip(wholes, placements)]
        gradients = [each.full_tensor() for each in penalty_gradients(case.ours, parts)]
        assert_close(gradients, penalty_gradients(case.defined, wholes))


@check
def a_shard_of_a_batch_axis_stays_a_shard(rank):
    grad = rank.place(rank.random((5, 12)), Shard(0))
    with Traffic() as traffic:
        folded = tessreduce.backward(grad, (3,), batch_dims=1)
        tiled = tessreduce.forward(folded, (12,), batch_dims=1)
        scaled = tessreduce.multiply(rank.place(rank.random((12,)), WHOLE), folded, tiled_axes=1)
    assert folded.placements == tiled.placements == scaled.placements == (Shard(0),)
    assert traffic.sent == []


@check
def pads_and_repeats_leave_other_axes_sharded(rank):
    whole = rank.random((5, 4, 3, 6)).contiguous(memory_format=torch.channels_last)
    local = rank.place(whole, Shard(0)).to_local().contiguous(memory_format=torch.channels_last)
    x = DTensor.from_local(local, rank.line, [Shard(0)], shape=whole.shape, stride=whole.stride())
    widths = ((0, 0), (0, 0), (1, 1), (2, 0))
    with Traffic() as traffic:
        result = tessreduce.repeat(tessreduce.pad(x.requires_grad_(), widths, "reflect"), 2, 3)
        (gradient,) = torch.autograd.grad(result, x, result.detach())
    assert result.placements == gradient.placements == (Shard(0),) and traffic.sent == []
    for each in result, gradient:
        assert each.stride(1) == 1 and (not local.numel() or each.to_local().stride(1) == 1)
    expected = Definition.repeat(Definition.pad(whole, widths, "reflect"), 2, 3)
    assert_close(result.detach().full_tensor(), expected)


@check
def evenly_sharded_heads_repeat_where_they_lie(rank):
    case = Case("heads", ((2, 12, 3),), lambda t, x: t.repeat(x, 4, 1))
    x = rank.place(*case.inputs(rank.device), Shard(1)).requires_grad_()
    with Traffic() as traffic:
        result = case.ours(x)
        (gradient,) = torch.autograd.grad(result, x, result.detach())
    assert result.placements == gradient.placements == (Shard(1),) and traffic.sent == []
    rank.compare(case, [[Shard(1)]])
    scaled = Case("blocks", ((24, 5), (12, 2)), lambda t, x, s: t.multiply(x, s, stretch=(2, 3)))
    rank.compare(scaled, [[Shard(0)], [WHOLE]])
    if rank.grid:
        rank.compare(case, [[Shard(1), Shard(1)]])
        rank.compare(Case("six", ((6, 2),), lambda t, x: t.repeat(x, 2, 0)), [[Shard(0), Shard(0)]])


@check
def a_shard_of_a_tiled_axis_costs_one_all_reduce_of_the_source(rank):
    whole = rank.random((101, 6))
    grad = rank.place(whole, Shard(0))
    with Traffic() as traffic:
        result = tessreduce.backward(grad, (7, 2))
    assert result.placements == (Partial(),) and traffic.sent == []
    with Traffic() as traffic:
        summed = result.full_tensor()
    assert traffic.sent == rank.all_reduce(7 * 2 * 8)
    assert_close(summed, Definition.backward(whole, (7, 2)))


@check
def half_sums_travel_as_float32_and_are_rounded_once(rank):
    """The first rank's own sum is 257, which bfloat16 can't hold."""
    whole = torch.zeros(12, 2, dtype=torch.bfloat16, device=rank.device)
    whole[0], whole[1], whole[-1] = 256, 1, 1
    grad = rank.place(whole, Shard(0))
    bias = rank.place(torch.zeros_like(whole[0]), WHOLE).requires_grad_()
    for call in (
        lambda: tessreduce.backward(grad, (2,)),
        lambda: torch.autograd.grad(tessreduce.add(grad, bias), bias, grad)[0],
    ):
        with Traffic() as traffic:
            result = call()
        assert traffic.sent == rank.all_reduce(2 * 4)
        assert result.placements == (WHOLE,) and result.dtype == torch.bfloat16
        assert result.to_local().tolist() == [258, 258]


@check
def partial_terms_are_not_rounded_to_a_narrower_result(rank):
    """The first and the last rank hold terms such as 1001 and -1000, which add up to 1."""
    is_first, is_last = dist.get_rank() == 0, dist.get_rank() == rank.size - 1

    def partial_ones(dtype, scale=1):
        term = is_first + 1000 * scale * (is_first - is_last)
        local = torch.full((4,), term, dtype=dtype, device=rank.device)
        return DTensor.from_local(local, rank.line, [Partial()])

    ones = rank.place(torch.ones(4, device=rank.device), WHOLE)
    for x, dtype in [
        (partial_ones(torch.float32), torch.bfloat16),
        (partial_ones(torch.float64, 2**30), torch.float32),
        (partial_ones(torch.float64, 2**30), torch.float16),
    ]:
        narrow = ones.to(dtype).requires_grad_()
        for result in (
            tessreduce.multiply(x, 2.0, dtype=dtype),
            tessreduce.add(x, ones, dtype=dtype),
            tessreduce.affine(x, ones, ones, dtype=dtype),
            tessreduce.backward(x, 2, dtype=dtype),
            *torch.autograd.grad(tessreduce.multiply(narrow, 2.0, dtype=x.dtype), narrow, x),
        ):
            assert result.dtype == dtype and set(result.full_tensor().tolist()) == {2}


@check
def blocks_of_a_scale_and_a_shift(rank):
    for scale, shift in itertools.product([(12, 2), (12, 1), (5, 2)], [(12, 2), (2,), (5, 1)]):
        case = Case(
            "blocks",
            ((36, 5), scale, shift),
            lambda t, *tensors: t.affine(*tensors, stretch=(3, 3), tiled_axes=0),
        )
        rank.compare(case, [[Shard(0)], [WHOLE], [WHOLE]])
        rank.compare(case, [[Shard(1)], [Shard(0)], [WHOLE]])


@check
def layers_follow_x_and_move_only_the_source(rank):
    for layer, placement in itertools.product(
        (tessreduce.add, tessreduce.multiply), (WHOLE, Shard(0), Shard(1), Partial())
    ):
        x = rank.place(rank.random((48, 36)), placement).requires_grad_()
        cotangent = rank.place(
            rank.random((48, 36)), WHOLE if placement.is_partial() else placement
        )
        for own, sent in [(WHOLE, 0), (Shard(0), 12 * 5 * 8 // rank.size)]:
            src = rank.place(rank.random((12, 5)), own).requires_grad_()
            with Traffic() as traffic:
                result = layer(x, src, tiled_axes=(0, 1))
                torch.autograd.grad(result, (x, src), cotangent)
            assert result.placements == (placement,)
            assert all(nbytes == sent for _, nbytes in traffic.sent), traffic.sent


@check
def affine_moves_nothing_of_the_large_tensors_size(rank):
    x, residual = (rank.place(rank.random((48, 36), seed), Shard(0)) for seed in (0, 1))
    scale, whole = rank.place(rank.random((5, 36)), WHOLE), rank.place(rank.random((48, 36)), WHOLE)
    for operands in (x, scale, scale), (x, scale, residual), (whole, scale, residual):
        operands = [each.detach().requires_grad_() for each in operands]
        with Traffic() as traffic:
            result = tessreduce.affine(*operands, tiled_axes=0)
            torch.autograd.grad(result, operands, x)
        assert result.placements == (Shard(0),) and traffic.sent == []


@check
def gradients_of_the_large_tensors_size_stay_sharded(rank):
    grad = rank.place(rank.random((48, 6)), Shard(0)).requires_grad_()
    src = rank.place(rank.random((5, 2)), WHOLE).requires_grad_()
    with Traffic() as traffic:
        (spread,) = torch.autograd.grad(tessreduce.backward(grad, (5, 2)), grad, src.detach())
        tiled = tessreduce.forward(src, (48, 6))
        (folded,) = torch.autograd.grad(tiled, src, spread)
    assert tiled.placements == (WHOLE,)
    assert spread.placements == (Shard(0),) and folded.placements == (Partial(),)
    assert traffic.sent == []


@check
def integers_and_channels_last(rank):
    whole = torch.arange(70, dtype=torch.int8, device=rank.device)
    result = tessreduce.backward(rank.place(whole, Shard(0)), (3,))
    assert_close(result.full_tensor(), Definition.backward(whole.long(), (3,)))

    local = rank.random((2, 6, 4, 5)).contiguous(memory_format=torch.channels_last)
    x = DTensor.from_local(local, rank.line, [Shard(0)])
    result = tessreduce.add(x, rank.place(rank.random((3, 1, 1)), WHOLE), tiled_axes=1)
    assert (result.stride(), result.to_local().stride()) == (x.stride(), local.stride())


@check
def ranks_outside_the_mesh(rank):
    mesh = DeviceMesh(rank.device, list(range(math.ceil(rank.size / 2))))
    whole = rank.random((7, 4))
    result = tessreduce.backward(distribute_tensor(whole, mesh, [Shard(0)]), (2, 2))
    assert result.shape == (2, 2)
    if mesh.get_coordinate() is not None:
        assert_close(result.full_tensor(), Definition.backward(whole, (2, 2)))


@check
def compiled(rank):
    case = CASES["multiply"]
    function = torch.compile(case.ours, backend="aot_eager", fullgraph=True)
    rank.compare(case, [[Shard(1)], [WHOLE]], function=function)


@check
def refusals_come_on_every_rank_before_any_traffic(rank):
    whole = rank.random((2, 6))
    rows, columns = rank.place(whole, Shard(0)), rank.place(whole, Shard(1))
    greatest = DTensor.from_local(whole, rank.line, [Partial("max")])
    elsewhere = DTensor.from_local(whole, DeviceMesh(rank.device, [list(range(rank.size))]))
    for error, words, call in [
        (TypeError, "wrap src with", lambda: tessreduce.add(rows, whole)),
        (TypeError, "wrap shift with", lambda: tessreduce.affine(rows, rows, whole)),
        (TypeError, "wrap grad with", lambda: tessreduce.backward(whole, (3,), weight=rows)),
        (TypeError, "out can't be used", lambda: tessreduce.backward(rows, (2, 6), out=whole)),
        (ValueError, "different device meshes", lambda: tessreduce.add(rows, elsewhere)),
        (ValueError, "not supported", lambda: tessreduce.backward(greatest, (3,))),
        (ValueError, "grad's size", lambda: tessreduce.backward(rows, (3,), weight=columns)),
        (ValueError, "axis is None", lambda: tessreduce.repeat(columns, 2)),
        (ValueError, "might decline", lambda: tessreduce.backward(rows, 3, backend="cutensor")),
        (ValueError, r"grad \(2, 6\) has 2", lambda: tessreduce.backward(rows, (1, 1, 1))),
    ]:
        with Traffic() as traffic, pytest.raises(error, match=words):
            call()
        assert traffic.sent == []


@check
def a_resize_keeps_other_axes_sharded_with_no_traffic(rank):
    options = {"size": (9, 2), "mode": "cubic", "antialias": True, "axes": (1, 2)}
    case = Case("interpolate", ((5, 4, 6, 2),), lambda t, x: t.interpolate(x, **options))
    for axis in 0, 3:
        x = rank.place(case.inputs(rank.device)[0], Shard(axis)).requires_grad_()
        with Traffic() as traffic:
            result = case.ours(x)
            (gradient,) = torch.autograd.grad(result, x, result.detach())
        assert traffic.sent == []
        assert result.placements == gradient.placements == (Shard(axis),)
    for placement in placements_for(case.shapes[0]):
        rank.compare(case, [[placement]])


@check
def numbers_and_scalars_are_replicated(rank):
    half = torch.tensor(0.5, dtype=torch.float64)
    for scalar, placement in itertools.product((0.5, half), placements_for((5, 6))):
        whole = rank.random((5, 6))
        x = rank.place(whole, placement)
        results = tessreduce.affine(x, scalar, scalar), tessreduce.backward(x, 6, weight=scalar)
        assert_close([each.full_tensor() for each in results], [(whole + 1) / 2, whole.sum(0) / 2])


@check
def shards_that_contradict_the_shape(rank):
    local = rank.random((1, 6))
    grad = DTensor.from_local(local, rank.line, [Shard(0)], shape=(24, 6), stride=(6, 1))
    with pytest.raises(ValueError, match=r"holds \(1, 6\) on this rank"):
        tessreduce.backward(grad, (3,))


def main(folder, backend, device, index, size, *names):
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(0)
    dist.init_process_group(
        backend,
        init_method=Path(folder, "store").as_uri(),
        rank=int(index),
        world_size=int(size),
        timeout=timedelta(seconds=120),
    )
    rank, outcomes = Rank(device), {}
    for name in names:
        try:
            CHECKS[name](rank)
            outcomes[name] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        Path(folder, f"{index}.json").write_text(json.dumps(outcomes))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
