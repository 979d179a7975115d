"""Runs an operator on DTensors: each rank runs it on its own shard of the big tensor.

Derivatives are taken above this file, of whole DTensors, so a gradient that arrives sharded is
summed where it lies. Every choice here depends only on facts that all ranks share.
"""

import math
from collections.abc import Mapping
from operator import floordiv, mod
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from tessreduce._core.arguments import Formula, dtype_of_array
from tessreduce._core.dtypes import DType, accumulator
from tessreduce._core.layout import Shape, pad_rank
from tessreduce._ops.tessellate.index_map import IndexMap

from .operators import AFFINE, EXPAND, EXPAND_ADD, REDUCE, Request, Role
from .tensors import Tensors, rounded

Placements = tuple[Placement, ...]

_LINEAR = (Partial("sum"), Partial("avg"))


class _Terms(NamedTuple):
    """One operand is a sum over the ranks, and so the result is too."""

    holder: Role
    placement: Placement


_Split = int | _Terms | None
"""How a mesh axis divides the work: along an axis of the big tensor, into terms, or not at all.

Axes are counted from the end, where shapes of every rank line up.
"""


class _Division:
    """How the mesh divides one call."""

    def __init__(self, request: Request, *operands: Any) -> None:
        self.operator = operator = request.operator
        tensors = zip((*operator.operands, operator.result), (*operands, request))
        present = {role: tensor for role, tensor in tensors if tensor is not None}
        self.shapes = {role: tuple(tensor.shape) for role, tensor in present.items()}
        self.given = {role: t.placements for role, t in present.items() if t.placements}
        self.extents = self.shapes["big"]
        formula: Any = request.formula
        self.maps: dict[Role, IndexMap] = {
            "source": IndexMap.of(self.extents, self.shapes["source"], *formula)
        }
        if "bias" in self.shapes:
            self.maps["bias"] = IndexMap.of(self.extents, self.shapes["bias"], *formula)
        self.mesh: DeviceMesh = next(each for each in operands if each is not None).device_mesh
        self.splits = [self._split(mesh_axis) for mesh_axis in range(self.mesh.ndim)]

    def _split(self, mesh_axis: int) -> _Split:
        """Follows the largest tensor that is divided, so that only smaller ones move."""
        if (axis := self._sharded_axis("big", mesh_axis)) is not None:
            return axis
        weight_axis = self._axis_to_follow("weight", mesh_axis)
        if weight_axis is not None and self.is_large("weight"):
            return weight_axis
        if (axis := self._axis_to_follow("bias", mesh_axis)) is not None and self.is_large("bias"):
            return axis
        for role in self.operator.operands:
            if (
                role not in self.maps
                and role in self.given
                and self.given[role][mesh_axis] in _LINEAR
            ):
                return _Terms(role, self.given[role][mesh_axis])
        if weight_axis is not None:
            return weight_axis
        axes = [self._axis_to_follow(role, mesh_axis) for role in self.maps]
        return next((a for a in axes if a is not None and not self.spans("weight", a)), None)

    def _sharded_axis(self, role: Role, mesh_axis: int) -> int | None:
        placement = self.given[role][mesh_axis] if role in self.given else None
        return placement.dim - len(self.shapes[role]) if type(placement) is Shard else None

    def _axis_to_follow(self, role: Role, mesh_axis: int) -> int | None:
        """This tensor's sharded axis, if the big one can be split to match without moving."""
        axis = self._sharded_axis(role, mesh_axis)
        taken = [self._sharded_axis("big", other) for other in range(self.mesh.ndim)]
        return axis if axis is not None and axis not in taken and self.spans(role, axis) else None

    def spans(self, role: Role, axis: int) -> bool:
        """Whether each shard of the big tensor along `axis` needs just this tensor's own."""
        shape = self.shapes.get(role, ())
        if role not in self.maps or -axis > len(shape):
            return -axis <= len(shape) and shape[axis] == self.extents[axis]
        own = self.maps[role].axes()[axis]
        if own.mode != "wrap" or own.shift != 0 or own.period * own.stretch != own.extent:
            return False
        return own.stretch == 1 or own.period % self._ranks_along(axis) == 0

    def _ranks_along(self, axis: int) -> int:
        """The most among which any tensor is sharded along it, or several are together."""
        return math.prod(
            self.mesh.size(mesh_axis)
            for mesh_axis in range(self.mesh.ndim)
            if any(self._sharded_axis(role, mesh_axis) == axis for role in self.given)
        )

    def is_large(self, role: Role) -> bool:
        return math.prod(self.shapes[role]) == math.prod(self.extents)

    def placements(self, role: Role) -> Placements:
        """Those that an operand needs, or that the result has."""
        is_result = role == self.operator.result

        def under(split: _Split) -> Placement:
            if split is None:
                return Replicate()
            if isinstance(split, _Terms):
                return split.placement if is_result or role == split.holder else Replicate()
            if self.spans(role, split):
                return Shard(len(self.shapes[role]) + split)
            return Partial() if is_result else Replicate()

        return tuple(map(under, self.splits))

    def local_formula(self, role: Role) -> Formula:
        """A source that is not sharded along an axis starts where this rank's shard does."""
        starts, _ = _shard_bounds(self.extents, self.placements("big"), self.mesh)
        shifts = tuple(
            shift if self.spans(role, axis) else shift + start
            for axis, shift, start in zip(range(-len(starts), 0), self.maps[role].shifts, starts)
        )
        return self.maps[role].formula._replace(offset=shifts)


def check(request: Request, operands: Mapping[str, Any]) -> None:
    """Refuses what `run` can't serve, or could only by gathering a large tensor."""
    names, (a, b, *_) = list(operands), operands.values()
    given = {name: tensor for name, tensor in operands.items() if tensor is not None}
    for name, tensor in given.items():
        if not isinstance(tensor, DTensor):
            raise TypeError(
                f"not all of {' and '.join(names)} are DTensors; "
                f"wrap {name} with DTensor.from_local or distribute_tensor"
            )
    if len({tensor.device_mesh for tensor in given.values()}) > 1:
        raise ValueError(f"{' and '.join(names)} are on different device meshes; put them on one")
    if a is not None and not all(map(_is_served, a.placements)):
        raise ValueError(
            f"{names[0]} has placements {a.placements}, which are not supported; "
            "redistribute it to Shard, Replicate, or a Partial sum or average"
        )
    if request.backends != "auto" and set(request.backends) == {"cutensor"}:
        raise ValueError(
            "backend 'cutensor' might decline one rank's shard and leave the others waiting; "
            "pass ('cutensor', 'kernel') with DTensors"
        )
    if request.operator is REDUCE and b is not None:
        division = _Division(request, a, b)
        wanted = division.placements("weight")
        if division.is_large("weight") and _gathers(b.placements, wanted):
            raise ValueError(
                f"weight has grad's size but placements {b.placements} against grad's "
                f"{a.placements}; redistribute one to match the other"
            )


def check_flattens(x: DTensor) -> None:
    if x.ndim > 1 and any(placement.is_shard() for placement in x.placements):
        raise ValueError(
            f"axis is None, which flattens x, but x has placements {x.placements}; "
            "name an axis, or redistribute x to Replicate"
        )


def run(request: Request, *operands: Any) -> Tensor:
    division = _Division(request, *operands)
    mesh, roles, role = division.mesh, request.operator.operands, request.operator.result
    placements = division.placements(role)
    dtype = _dtype_of_terms(division, request, placements, operands)
    if (coordinate := mesh.get_coordinate()) is None:
        local = torch.empty(0, dtype=Tensors.native_dtype(dtype), device=mesh.device_type)
    else:
        shards = [_local(division, *each) for each in zip(roles, operands)]
        is_later_term = any(p == Partial() and i for p, i in zip(placements, coordinate))
        if request.operator in (EXPAND_ADD, AFFINE) and is_later_term:
            shards[-1] = torch.zeros_like(shards[-1])  # The sum must hold it only once.
        formula = division.local_formula("source")
        if request.operator is AFFINE:
            shards[1:], formula = _with_one_formula(division, request.formula, shards[1:])
        _, shape = _shard_bounds(request.shape, placements, mesh)
        padded = pad_rank(shape, len(division.extents))
        shard = request._replace(shape=padded, dtype=dtype, formula=formula, placements=None)
        local = shard.run(*shards).view(shape)
    strides = request.problem(*operands).out.strides
    result = DTensor.from_local(
        local, mesh, placements, shape=torch.Size(request.shape), stride=strides
    )
    if dtype == request.dtype:
        return result
    summed = [Replicate() if placement.is_partial() else placement for placement in placements]
    total = rounded(result.redistribute(mesh, summed).to_local(), request.dtype)
    return DTensor.from_local(total, mesh, summed, shape=result.shape, stride=strides)


def _dtype_of_terms(
    division: _Division, request: Request, placements: Placements, operands: Any
) -> DType:
    """The dtype of each rank's result. If it is not the request's, the ranks add theirs up at once.

    Terms may be far larger than their sum, so rounding each one could lose all of it. Only a result
    of the big tensor's size stays in terms that are as precise as those it was made of.
    """
    dtype, role = request.dtype, request.operator.result
    if dtype.kind not in ("float", "complex") or not any(each.is_partial() for each in placements):
        return dtype
    given = [(dtype_of_array("", each.dtype), each) for each in operands if each is not None]
    wide = accumulator(dtype, *[own for own, _ in given])
    held = {own for own, each in given if any(p.is_partial() for p in each.placements)}
    is_large = role != "source" and division.is_large(role)
    return dtype if is_large and held <= {dtype} else wide


def _local(division: _Division, role: Role, tensor: DTensor | None) -> Any:
    """This rank's shard of an operand, with all of the big tensor's axes."""
    if tensor is None:
        return None
    placements = division.placements(role)
    if tensor.placements != placements:
        tensor = tensor.redistribute(division.mesh, placements)
    local = tensor.to_local()
    _, shape = _shard_bounds(tuple(tensor.shape), placements, division.mesh)
    if 0 in shape:  # DTensor does not keep the other extents of an empty shard
        local = local.reshape(shape)
    if local.shape != shape:
        raise ValueError(
            f"a DTensor {tuple(tensor.shape)} with placements {placements} holds "
            f"{tuple(local.shape)} on this rank, not {shape}; split it as torch.chunk does"
        )
    return local.view(pad_rank(shape, len(division.extents)))


def _with_one_formula(
    division: _Division, formula: Formula, sources: list[Tensor]
) -> tuple[list[Any], Formula]:
    """`affine` has one offset for both sources, so each is rolled by its own whole blocks."""
    stretches = pad_rank(cast(Shape, formula.stretch), len(division.extents))
    starts, _ = _shard_bounds(division.extents, division.placements("big"), division.mesh)
    rolled = []
    for role, source in zip(("source", "bias"), sources):
        offsets = cast(Shape, division.local_formula(cast(Role, role)).offset)
        rolled.append(_rolled(source, tuple(map(floordiv, offsets, stretches))))
    return rolled, Formula(tuple(map(mod, starts, stretches)), (), formula.stretch)


def _rolled(source: Tensor, offsets: Shape) -> Any:
    shape, dtype = tuple(source.shape), dtype_of_array("", source.dtype)
    if not any(period and offset % period for offset, period in zip(offsets, shape)):
        return source
    return Request(EXPAND, shape, dtype, Formula(offsets)).run(None, source)


def _shard_bounds(shape: Shape, placements: Placements, mesh: DeviceMesh) -> tuple[Shape, Shape]:
    """Where this rank's shard starts, and its extents. DTensor splits as `torch.chunk` does."""
    starts, extents = [0] * len(shape), list(shape)
    for mesh_axis, (placement, index) in enumerate(zip(placements, mesh.get_coordinate() or ())):
        if isinstance(placement, Shard):
            axis, ranks = placement.dim, mesh.size(mesh_axis)
            chunk = (extents[axis] + ranks - 1) // ranks
            before = min(chunk * index, extents[axis])
            starts[axis] += before
            extents[axis] = min(chunk, extents[axis] - before)
    return tuple(starts), tuple(extents)


def _is_served(placement: Placement) -> bool:
    return type(placement) in (Shard, Replicate) or placement in _LINEAR


def _gathers(own: Placements, wanted: Placements) -> bool:
    """Whether some sharded axis would be divided among other ranks than it is."""
    shards = [p for p in own if not (p.is_replicate() or p.is_partial())]
    return any([p == shard for p in own] != [p == shard for p in wanted] for shard in shards)
