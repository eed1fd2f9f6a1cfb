"""Recognises a matrix product, and the part that each axis plays in it, from its access maps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import exact_constant
from ..ir.expr import TRUE, Binary, Cast, Const, Expr, Read, Var, lift, variables
from ..tensor.compute import ComputeOp
from ..tensor.reduction import Reduce
from ..tensor.tensor import Tensor

Role: TypeAlias = Literal["batch", "M", "N", "K"]

_FORM = "Write it as te.sum(A[i, k] * B[k, j], axis=k)"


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

    def extent(self, role: Role) -> Expr:
        """A missing axis, such as N in a matvec, has one element."""
        return self.extents.get(role, lift(1))

    def size(self, role: Role) -> int | None:
        return exact_constant(self.extent(role))


def recognize(tensor: Tensor) -> Contraction:
    """Raises `NoContractionError`, with the reason, for anything else."""
    if not isinstance(tensor, Tensor):
        raise ArgumentTypeError(f"{tensor!r} is not a tensor. Pass the result of te.compute.")
    op = tensor.op
    if not isinstance(op, ComputeOp) or op.reduction is None:
        raise _diagnostic(tensor, "it has no reduction")
    reduction = op.reduction
    _check_plain_sum(tensor, reduction)
    reads = _factors(tensor, reduction.source[0])
    roles = _roles(tensor, op, reads)
    lhs, rhs = (_access(tensor, read, roles) for read in reads)
    if "M" in rhs.roles or "N" in lhs.roles:
        lhs, rhs = rhs, lhs
    result = TensorAccess(tensor, tuple(roles[axis.var] for axis in op.axis))
    extents = dict(zip(result.roles, op.shape, strict=True))
    extents["K"] = reduction.stops[0]
    return Contraction(lhs, rhs, result, extents, reduction.init[0] if reduction.init else None)


def _diagnostic(tensor: Tensor, cause: str, remedy: str = _FORM) -> NoContractionError:
    return NoContractionError(f"stage {tensor.name} is not a contraction: {cause}. {remedy}.")


def _check_plain_sum(tensor: Tensor, reduction: Reduce) -> None:
    step, identity = reduction.combined[0], reduction.identity[0]
    if not (
        len(reduction.source) == 1
        and isinstance(step, Binary)
        and step.op == "+"
        and set(step.operands) == {*reduction.accumulators, *reduction.terms}
        and isinstance(identity, Const)
        and identity.value == 0
    ):
        raise _diagnostic(tensor, f"it reduces by {step}, so it is not a sum of products")
    if len(reduction.axis) != 1:
        names = ", ".join(axis.name for axis in reduction.axis)
        raise _diagnostic(tensor, f"it sums over the axes ({names})", "Reshape to one reduce axis")
    if reduction.condition is not TRUE:
        raise _diagnostic(
            tensor,
            f"it sums only where {reduction.condition}",
            "Set the other elements of an operand to zero, in a stage of its own",
        )
    own = {axis.var for axis in getattr(tensor.op, "axis", ())}
    start, stop = reduction.starts[0], reduction.stops[0]
    if exact_constant(start) != 0 or not own.isdisjoint(variables(stop)):
        raise _diagnostic(
            tensor,
            f"axis {reduction.axis[0].name} runs over [{start}, {stop})",
            "Sum from 0 to an end that is the same for all elements",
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
        while isinstance(read, Cast) and np.can_cast(read.value.dtype, read.dtype):
            read = read.value
        if not isinstance(read, Read):
            raise _diagnostic(
                tensor,
                f"the factor {factor} is not one element of a tensor, or a cast of one",
                "Compute it in a stage of its own, which data_tile fuses into the pack",
            )
        reads.append(read)
    return reads


def _roles(tensor: Tensor, op: ComputeOp, reads: list[Read]) -> dict[Expr, Role]:
    """M is the earlier of two output axes. A lone one is M if the first factor has it."""
    (summed,) = op.reduce_axis
    used = [set(variables(*read.indices)) for read in reads]
    for read, axes in zip(reads, used, strict=True):
        if summed.var not in axes and not (summed.dom and exact_constant(summed.dom.extent) == 1):
            raise _diagnostic(tensor, f"{read} does not depend on the reduce axis {summed.name}")
    groups: dict[tuple[bool, ...], Expr] = {}
    for axis, readers in zip(op.axis, _readers(op, used), strict=True):
        if not any(readers):
            raise _diagnostic(
                tensor, f"no operand depends on axis {axis.name}", "Broadcast in a later stage"
            )
        if readers in groups:
            raise _diagnostic(
                tensor,
                f"axes {groups[readers]} and {axis.name} index the same operands, but there may "
                "be only one batch, one M and one N axis",
                "Reshape to merge them",
            )
        groups[readers] = axis.var
    roles: dict[Expr, Role] = {summed.var: "K"}
    if (True, True) in groups:
        roles[groups.pop((True, True))] = "batch"
    if not groups:
        raise _diagnostic(
            tensor, "it is a dot product, with neither an M nor an N axis", "Schedule it by rfactor"
        )
    order: tuple[Role, ...] = ("N",) if list(groups) == [(False, True)] else ("M", "N")
    return roles | dict(zip(groups.values(), order, strict=False))


def _readers(op: ComputeOp, used: list[set[Var]]) -> list[tuple[bool, ...]]:
    """Which factors have each output axis. An unread one of extent 1 takes any free part."""
    found = [tuple(axis.var in axes for axes in used) for axis in op.axis]
    for at, extent in enumerate(op.shape):
        if not any(found[at]) and exact_constant(extent) == 1:
            parts = [(True, True), (True, False), (False, True)]
            parts = parts if at < len(found) - 2 else [*parts[1:], parts[0]]
            found[at] = next((part for part in parts if part not in found), found[at])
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
