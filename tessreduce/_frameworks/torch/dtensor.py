"""Runs an op on DTensors: each rank runs it on its own shards.

Derivatives are taken above this file, of whole DTensors, so a gradient that arrives sharded is
summed where it lies. Every choice here depends only on facts that all ranks share.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from tessreduce._core.dtypes import DType
from tessreduce._core.layout import Layout, Shape
from tessreduce._core.op import Function, Op

from . import execution
from .rules import rules_for
from .tensors import TENSORS, layout_of, rounded

Placements = tuple[Placement, ...]

RESULT = "the result"


class Division:
    """How the mesh divides one call. By default, the first operand's shards stay where they can."""

    def __init__(self, op: Any, tensors: Sequence[Any], result: Layout) -> None:
        self.op, self.result = op, result
        self.tensors = {name: t for name, t in zip(op.operands, tensors) if t is not None}
        self.shapes = {name: tuple(t.shape) for name, t in self.tensors.items()}
        self.mesh: DeviceMesh = next(iter(self.tensors.values())).device_mesh

    def check(self, function: Function, options: Any, names: Sequence[str]) -> None:
        """Refuse a public call that could only be served by gathering a large tensor."""

    def placements(self, name: str) -> Placements:
        """Return the placements that an operand needs, or that the `RESULT` has."""
        first, shape = next(iter(self.tensors.values())), self.shapes.get(name, self.result.shape)
        layouts = [layout_of(each, self.tensors.get(each)) for each in self.op.operands]
        kept = {Shard(first.ndim + a): a for a in self.op.shardable_axes(*layouts)}
        axes = [kept.get(placement) for placement in first.placements]
        return tuple([Replicate() if a is None else Shard(len(shape) + a) for a in axes])

    def local_dtype(self) -> DType:
        """Return the dtype of a rank's result. If it is wider, the ranks add theirs up at once."""
        return self.result.dtype

    def run_shard(self, shards: list[Any], shape: Shape) -> Any:
        """Return this rank's part of the result, which has `shape`."""
        return execution.run(self.op, shards)


def _divide(op: Op, tensors: Sequence[Any]) -> Division:
    problem = execution.problem_of(op, tensors)
    name = rules_for(problem).division
    division: type[Division] = pkgutil.resolve_name(name) if name else Division
    return division(op, tensors, problem.out)


def check(function: Function, options: Any, op: Op, operands: Mapping[str, Any]) -> None:
    given = {name: tensor for name, tensor in operands.items() if tensor is not None}
    names = " and ".join(operands)
    for name, tensor in given.items():
        if not isinstance(tensor, DTensor):
            raise TypeError(
                f"not all of {names} are DTensors; "
                f"wrap {name} with DTensor.from_local or distribute_tensor"
            )
    if len({tensor.device_mesh for tensor in given.values()}) > 1:
        raise ValueError(f"{names} are on different device meshes; put them on one")
    _divide(op, [*operands.values()]).check(function, options, [*operands])


def run(op: Op, tensors: Sequence[Any]) -> Tensor:
    division = _divide(op, tensors)
    mesh, out, dtype = division.mesh, division.result, division.local_dtype()
    placements = division.placements(RESULT)
    whole: dict[str, Any] = {"shape": torch.Size(out.shape), "stride": out.strides}
    if mesh.get_coordinate() is None:
        local = torch.empty(0, dtype=TENSORS.native_dtype(dtype), device=mesh.device_type)
    else:
        pairs = zip(op.operands, tensors)
        shards = [t if t is None else _shard(t, division.placements(name)) for name, t in pairs]
        local = division.run_shard(shards, shard_bounds(out.shape, placements, mesh)[1])
    result = DTensor.from_local(local, mesh, placements, **whole)
    if dtype == out.dtype:
        return result
    summed = [Replicate() if placement.is_partial() else placement for placement in placements]
    total = rounded(result.redistribute(mesh, summed).to_local(), out.dtype)
    return DTensor.from_local(total, mesh, summed, **whole)


def _shard(tensor: DTensor, placements: Placements) -> Tensor:
    if tensor.placements != placements:
        tensor = tensor.redistribute(tensor.device_mesh, placements)
    local = tensor.to_local()
    _, shape = shard_bounds(tuple(tensor.shape), placements, tensor.device_mesh)
    if 0 in shape:  # DTensor does not keep the other extents of an empty shard.
        local = local.reshape(shape)
    if local.shape != shape:
        raise ValueError(
            f"a DTensor {tuple(tensor.shape)} with placements {placements} holds "
            f"{tuple(local.shape)} on this rank, not {shape}; split it as torch.chunk does"
        )
    return local


def shard_bounds(shape: Shape, placements: Placements, mesh: DeviceMesh) -> tuple[Shape, Shape]:
    """Return where this rank's shard starts, and its extents, as `torch.chunk` splits it."""
    starts, extents = [0] * len(shape), list(shape)
    for mesh_axis, (placement, index) in enumerate(zip(placements, mesh.get_coordinate() or ())):
        if isinstance(placement, Shard):
            axis, ranks = placement.dim, mesh.size(mesh_axis)
            chunk = (extents[axis] + ranks - 1) // ranks
            before = min(chunk * index, extents[axis])
            starts[axis] += before
            extents[axis] = min(chunk, extents[axis] - before)
    return tuple(starts), tuple(extents)
