"""Divides a tessellation among the ranks of a mesh. Each works at its own offset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import floordiv, mod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from tessreduce._core.arguments import dtype_of_array
from tessreduce._core.dtypes import DType, accumulator
from tessreduce._core.layout import Layout, Shape, pad_rank
from tessreduce._core.op import Function
from tessreduce._frameworks.torch import execution
from tessreduce._frameworks.torch.dtensor import RESULT, Division, Placements, shard_bounds

from ..copies import REPEAT
from ..index_map import IndexMap
from ..ops import Add, Affine, Fold, Spread
from ..options import Formula

_LINEAR = Partial("sum"), Partial("avg")


class _Terms(NamedTuple):
    """One operand is a sum over the ranks, and so the result is too."""

    holder: str
    placement: Placement


_Split = int | _Terms | None
"""How a mesh axis divides the work: along an axis of the big tensor, into terms, or not at all.

Axes are counted from the end, where shapes of every rank line up.
"""


class TessellationDivision(Division):
    """It knows each tensor by its role: "big", "weight", "source" or "bias"."""

    def __init__(self, op: Any, tensors: Sequence[Any], result: Layout) -> None:
        super().__init__(op, tensors, result)
        self.shapes[op.result], self.extents = result.shape, self.shapes.get("big", result.shape)
        self.given = {role: tensor.placements for role, tensor in self.tensors.items()}
        if wanted := execution.HINTS.get().placements:
            self.given[op.result] = wanted
        sources = {role: self.shapes[role] for role in ("source", "bias") if role in self.shapes}
        self.maps = {r: IndexMap.of(self.extents, own, *op.formula) for r, own in sources.items()}

    @cached_property
    def splits(self) -> list[_Split]:
        return [self._split(mesh_axis) for mesh_axis in range(self.mesh.ndim)]

    def _split(self, mesh_axis: int) -> _Split:
        """It follows the largest tensor that is divided, so that only smaller ones move."""
        if (axis := self._sharded_axis("big", mesh_axis)) is not None:
            return axis
        weight_axis = self._axis_to_follow("weight", mesh_axis)
        if weight_axis is not None and self.is_large("weight"):
            return weight_axis
        if (axis := self._axis_to_follow("bias", mesh_axis)) is not None and self.is_large("bias"):
            return axis
        for role in self.tensors:
            if role not in self.maps and self.given[role][mesh_axis] in _LINEAR:
                return _Terms(role, self.given[role][mesh_axis])
        if weight_axis is not None:
            return weight_axis
        axes = [self._axis_to_follow(role, mesh_axis) for role in self.maps]
        return next((a for a in axes if a is not None and not self.spans("weight", a)), None)

    def _sharded_axis(self, role: str, mesh_axis: int) -> int | None:
        placement = self.given[role][mesh_axis] if role in self.given else None
        return placement.dim - len(self.shapes[role]) if type(placement) is Shard else None

    def _axis_to_follow(self, role: str, mesh_axis: int) -> int | None:
        """Return its sharded axis, if the big tensor can be split to match without moving."""
        axis = self._sharded_axis(role, mesh_axis)
        taken = [self._sharded_axis("big", other) for other in range(self.mesh.ndim)]
        return axis if axis is not None and axis not in taken and self.spans(role, axis) else None

    def spans(self, role: str, axis: int) -> bool:
        """Return whether each shard of the big tensor along `axis` needs only the same of this."""
        shape = self.shapes.get(role, ())
        if role not in self.maps or -axis > len(shape):
            return -axis <= len(shape) and shape[axis] == self.extents[axis]
        own = self.maps[role].axes()[axis]
        if own.mode != "wrap" or own.shift != 0 or own.period * own.stretch != own.extent:
            return False
        return own.stretch == 1 or own.period % self._ranks_along(axis) == 0

    def _ranks_along(self, axis: int) -> int:
        """Return how many ranks the tensors are sharded among along it, all together."""
        return math.prod(
            self.mesh.size(mesh_axis)
            for mesh_axis in range(self.mesh.ndim)
            if any(self._sharded_axis(role, mesh_axis) == axis for role in self.given)
        )

    def is_large(self, role: str) -> bool:
        return math.prod(self.shapes[role]) == math.prod(self.extents)

    def placements(self, name: str) -> Placements:
        is_result, role = name == RESULT, self.op.result if name == RESULT else name

        def under(split: _Split) -> Placement:
            if split is None:
                return Replicate()
            if isinstance(split, _Terms):
                return split.placement if is_result or role == split.holder else Replicate()
            if self.spans(role, split):
                return Shard(len(self.shapes[role]) + split)
            return Partial() if is_result else Replicate()

        return tuple(map(under, self.splits))

    def check(self, function: Function, options: Any, names: Sequence[str]) -> None:
        first = self.given.get(self.op.operands[0], ())
        if not all(type(each) in (Shard, Replicate) or each in _LINEAR for each in first):
            raise ValueError(
                f"{names[0]} has placements {first}, which are not supported; "
                "redistribute it to Shard, Replicate, or a Partial sum or average"
            )
        if set(self.op.backends.split(",")) == {"cutensor"}:
            raise ValueError(
                "backend 'cutensor' might decline one rank's shard and leave the others waiting; "
                "pass ('cutensor', 'kernel') with DTensors"
            )
        weight = self.given.get("weight") if type(self.op) is Fold else None
        if weight and self.is_large("weight") and _gathers(weight, self.placements("weight")):
            raise ValueError(
                f"weight has grad's size but placements {weight} against grad's {first}; "
                "redistribute one to match the other"
            )
        flattens = function is REPEAT and options[-1] is None and len(self.shapes["source"]) > 1
        if flattens and any(placement.is_shard() for placement in self.given["source"]):
            raise ValueError(
                f"axis is None, which flattens x, but x has placements {self.given['source']}; "
                "name an axis, or redistribute x to Replicate"
            )

    def local_dtype(self) -> DType:
        """Terms may be far larger than their sum, so rounding each one could lose all of it.

        Only a result of the big tensor's size stays in terms, as precise as those it was made of.
        """
        dtype, role = self.result.dtype, self.op.result
        if dtype.kind not in ("float", "complex") or not _is_partial(self.placements(RESULT)):
            return dtype
        dtypes = {name: dtype_of_array(name, each.dtype) for name, each in self.tensors.items()}
        held = {own for name, own in dtypes.items() if _is_partial(self.given[name])}
        stays = role != "source" and self.is_large(role) and held <= {dtype}
        return dtype if stays else accumulator(dtype, *dtypes.values())

    def run_shard(self, shards: list[Any], shape: Shape) -> Any:
        op, rank = self.op, len(self.extents)
        shards = [t if t is None else t.view(pad_rank(tuple(t.shape), rank)) for t in shards]
        coordinates = zip(self.placements(RESULT), self.mesh.get_coordinate() or ())
        if type(op) in (Add, Affine) and any(p == Partial() and i for p, i in coordinates):
            shards[-1] = torch.zeros_like(shards[-1])  # Only one term of the sum may hold it.
        starts, _ = shard_bounds(self.extents, self.placements("big"), self.mesh)
        formula = self.maps["source"].formula._replace(offset=self._offsets("source", starts))
        if type(op) is Affine:  # It has one offset for both sources, so each is rolled by blocks.
            stretches = pad_rank(op.stretches, rank)
            for index, role in (1, "source"), (2, "bias"):
                blocks = tuple(map(floordiv, self._offsets(role, starts), stretches))
                shards[index] = _rolled(shards[index], blocks)
            formula = Formula(tuple(map(mod, starts, stretches)), (), op.stretches)
        local = op.giving(pad_rank(shape, rank), self.local_dtype(), formula, op.order)
        return execution.run(replace(local, backends=op.backends), shards).view(shape)

    def _offsets(self, role: str, starts: Shape) -> Shape:
        """A source that is not sharded along an axis starts where this rank's shard does."""
        axes = zip(range(-len(starts), 0), self.maps[role].shifts, starts)
        return tuple([shift + start * (not self.spans(role, a)) for a, shift, start in axes])


def _rolled(source: Tensor, offsets: Shape) -> Any:
    shape, dtype = tuple(source.shape), dtype_of_array("source", source.dtype)
    if not any(period and offset % period for offset, period in zip(offsets, shape)):
        return source
    return execution.run(Spread(shape, dtype, offsets), (None, source))


def _is_partial(placements: Placements) -> bool:
    return any(placement.is_partial() for placement in placements)


def _gathers(own: Placements, wanted: Placements) -> bool:
    """Return whether some sharded axis would be divided among other ranks than it is."""
    shards = [p for p in own if not (p.is_replicate() or p.is_partial())]
    return any([p == shard for p in own] != [p == shard for p in wanted] for shard in shards)
