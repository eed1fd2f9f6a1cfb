"""Recognises a matrix product, and the part that each axis plays in it, from its access maps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..ir.arrays import numpy_type
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import exact_constant
from ..ir.expr import TRUE, Binary, Cast, Const, Expr, Read, Var, variables
from ..tensor.compute import ComputeOp
from ..tensor.reduction import Reduce, Scatter
from ..tensor.tensor import Tensor, tensors_read

Role: TypeAlias = str
"""batch, M, N or K. Of several axes of a kind, those that are not tiled are M_1, M_2 and so on."""

LARGEST_NARROW_SIZE = 16

_FORM = "Write it as te.sum(A[i, k] * B[k, j], axis=k)"


def kind_of(role: Role) -> str:
    return role.partition("_")[0]


class NoContractionError(ArgumentError):
    """The tensor is not a matrix product."""


@dataclass(frozen=True, eq=False)
class TensorAccess:
    """How the contraction reads or writes one tensor."""

    tensor: Tensor
    indexing_map: tuple[Role | int, ...]
    """For each dimension, the axis that indexes it, or a fixed position."""

    def at(self, position: Mapping[Role, Expr]) -> Expr:
        return self.tensor(*(i if isinstance(i, int) else position[i] for i in self.indexing_map))

    @property
    def roles(self) -> list[Role]:
        return [role for role in self.indexing_map if not isinstance(role, int)]

    @property
    def runs_along_k(self) -> bool:
        """Whether neighbours in memory differ in K."""
        return self.roles[-1:] == ["K"]


@dataclass(frozen=True, eq=False)
class Contraction:
    """`result[batch, M, N] = start + sum(lhs[batch, M, K] * rhs[batch, K, N])`, in any order."""

    lhs: TensorAccess
    rhs: TensorAccess
    result: TensorAccess
    extents: Mapping[Role, Expr]
    """Of the axes that it has."""
    start: Expr | None
    """The reduction's `init=`, in terms of the result's own axes."""

    def size(self, role: Role) -> int | None:
        """None if it is symbolic. A missing axis, such as N in a matvec, has one element."""
        return exact_constant(self.extents[role]) if role in self.extents else 1

    def total(self, kind: str) -> int | None:
        """The size of all the axes of a kind together."""
        sizes = [self.size(role) for role in self.extents if kind_of(role) == kind]
        known = [size for size in sizes if size is not None]
        return math.prod(known) if known == sizes else None


def factors_of(tensor: Tensor) -> list[Read]:
    """The two reads whose products it sums. Raises `NoContractionError` for anything else."""
    if not isinstance(tensor, Tensor):
        raise ArgumentTypeError(f"{tensor!r} is not a tensor. Pass the result of te.compute.")
    op = tensor.op
    if not isinstance(op, ComputeOp) or op.reduction is None:
        raise _diagnostic(tensor, "it has no reduction")
    reduction = op.reduction
    if isinstance(reduction, Scatter) or any(t.is_shapeless for t in (tensor, *op.input_tensors)):
        raise _diagnostic(tensor, "it is a scatter, or it or an operand has no shape")
    _check_sum(tensor, op, reduction)
    return _factors(tensor, reduction.source[0])


def recognize(tensor: Tensor) -> Contraction:
    """Raises `NoContractionError`, with the reason, for anything else."""
    reads, op = factors_of(tensor), tensor.op
    assert isinstance(op, ComputeOp) and op.reduction is not None
    reduction = op.reduction
    extents: dict[Expr, Expr] = dict(
        zip(
            (axis.var for axis in (*op.axis, *reduction.axis)),
            (*op.shape, *reduction.stops),
            strict=True,
        )
    )
    roles = _roles(_kinds(tensor, op, reads), extents)
    lhs, rhs = (_access(tensor, read, roles) for read in reads)
    if "M" in map(kind_of, rhs.roles) or "N" in map(kind_of, lhs.roles):
        lhs, rhs = rhs, lhs
    result = TensorAccess(tensor, tuple(roles[axis.var] for axis in op.axis))
    start = reduction.init[0] if reduction.init else None
    return Contraction(lhs, rhs, result, {roles[var]: n for var, n in extents.items()}, start)


def _diagnostic(tensor: Tensor, cause: str, remedy: str = _FORM) -> NoContractionError:
    return NoContractionError(f"stage {tensor.name} is not a contraction: {cause}. {remedy}.")


def _check_sum(tensor: Tensor, op: ComputeOp, reduction: Reduce) -> None:
    step, identity = reduction.combined[0], reduction.identity[0]
    is_sum = len(reduction.source) == 1 and reduction.operator() == "+"
    if not (is_sum and isinstance(identity, Const) and identity.value == 0 and reduction.axis):
        raise _diagnostic(tensor, f"it reduces by {step}, so it is not a sum of products")
    if reduction.condition is not TRUE:
        raise _diagnostic(
            tensor,
            f"it sums only where {reduction.condition}",
            "Set the other elements of an operand to zero, in a stage of its own",
        )
    own = {axis.var for axis in (*op.axis, *reduction.axis)}
    for axis, start, stop in zip(reduction.axis, reduction.starts, reduction.stops, strict=True):
        if (
            exact_constant(start) != 0
            or not own.isdisjoint(variables(stop))
            or tensors_read([stop])
        ):
            raise _diagnostic(
                tensor,
                f"axis {axis.name} runs over [{start}, {stop})",
                "Sum from 0 to an end that follows from the sizes alone",
            )


def _factors(tensor: Tensor, term: Expr) -> list[Read]:
    if isinstance(term, Cast) and isinstance(term.value, Binary) and term.value.op == "*":
        raise _diagnostic(
            tensor,
            f"it multiplies in {term.value.dtype} and only then casts to {term.dtype}",
            f'Cast each factor instead, as in A[i, k].astype("{term.dtype}")',
        )
    if not (isinstance(term, Binary) and term.op == "*"):
        raise _diagnostic(tensor, f"it adds up {term}, so it is not a sum of products")
    reads = []
    for factor in term.operands:
        read = factor.value if isinstance(factor, Cast) else factor
        while isinstance(read, Cast) and np.can_cast(
            numpy_type(read.value.dtype), numpy_type(read.dtype)
        ):
            read = read.value
        if not isinstance(read, Read):
            raise _diagnostic(
                tensor,
                f"the factor {factor} is not one element of a tensor, or a cast of one",
                "Compute it in a stage of its own, which data_tile fuses into the pack",
            )
        reads.append(read)
    return reads


def _kinds(tensor: Tensor, op: ComputeOp, reads: list[Read]) -> dict[Expr, str]:
    """The last axis that only one factor has is an N. With no other, the first factor's are M."""
    used = [set(variables(*read.indices)) for read in reads]
    for summed in op.reduce_axis:
        for read, axes in zip(reads, used, strict=True):
            if summed.var not in axes and not (
                summed.dom and exact_constant(summed.dom.extent) == 1
            ):
                raise _diagnostic(
                    tensor, f"{read} does not depend on the reduce axis {summed.name}"
                )
    readers = dict(zip(op.axis, _readers(op, used), strict=True))
    for axis, factors in readers.items():
        if not any(factors):
            raise _diagnostic(
                tensor, f"no operand depends on axis {axis.name}", "Broadcast in a later stage"
            )
    sides = [factors for factors in readers.values() if not all(factors)]
    if not sides:
        raise _diagnostic(
            tensor, "it is a dot product, with neither an M nor an N axis", "Schedule it by rfactor"
        )
    kinds = {(True, True): "batch", sides[-1] if len(set(sides)) > 1 else (False, True): "N"}
    found: dict[Expr, str] = {axis.var: kinds.get(each, "M") for axis, each in readers.items()}
    return found | {axis.var: "K" for axis in op.reduce_axis}


def _roles(kinds: Mapping[Expr, str], extents: Mapping[Expr, Expr]) -> dict[Expr, Role]:
    """Of each kind, the last axis that is not narrow is the one to tile, or else the longest."""

    def length(axis: Expr) -> int:
        size, wide = exact_constant(extents[axis]), LARGEST_NARROW_SIZE + 1
        return wide if size is None else min(size, wide)

    roles: dict[Expr, Role] = {}
    for kind in dict.fromkeys(kinds.values()):
        axes = [axis for axis in kinds if kinds[axis] == kind]
        tiled = max(reversed(axes), key=length)
        others = (axis for axis in axes if axis is not tiled)
        roles |= {axis: f"{kind}_{number}" for number, axis in enumerate(others, 1)} | {tiled: kind}
    return roles


def _readers(op: ComputeOp, used: list[set[Var]]) -> list[tuple[bool, ...]]:
    """Which factors have each output axis. An unread one of extent 1 takes any free part."""
    found = [tuple(axis.var in axes for axes in used) for axis in op.axis]
    for at, extent in enumerate(op.shape):
        if not any(found[at]) and exact_constant(extent) == 1:
            parts = [(True, True), (True, False), (False, True)]
            parts = parts if at < len(found) - 2 else [*parts[1:], parts[0]]
            found[at] = next((part for part in parts if part not in found), (True, True))
    return found


def _access(tensor: Tensor, read: Read, roles: Mapping[Expr, Role]) -> TensorAccess:
    assert isinstance(read.producer, Tensor)
    indexing_map: list[Role | int] = []
    for position in read.indices:
        found = roles.get(position, exact_constant(position))
        if found is None or (isinstance(found, str) and found in indexing_map):
            raise _diagnostic(
                tensor,
                f"{read} is not indexed by distinct plain axes",
                "Gather those elements in a stage of its own, which data_tile fuses into the pack",
            )
        indexing_map.append(found)
    return TensorAccess(read.producer, tuple(indexing_map))
