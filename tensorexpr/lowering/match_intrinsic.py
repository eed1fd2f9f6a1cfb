"""Matches what a stage computes in one tile against what an intrinsic is declared to compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.arith.polynomial import difference, normalize
from ..ir.dtypes import INDEX
from ..ir.errors import ScheduleError
from ..ir.exact import ExactIndices
from ..ir.expr import (
    Binary,
    CallSite,
    Cast,
    Const,
    Expr,
    Producer,
    Read,
    Var,
    cast,
    index,
    mentions,
)
from ..ir.node import Node, substitute
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.frozen.stage import LoweredStage
from ..tensor.axis import IterVar
from ..tensor.intrinsic import TensorIntrin
from ..tensor.reduction import Reduce


class Tile(NamedTuple):
    """The coordinates that an axis covers in one call of the intrinsic."""

    first: Expr
    extent: Expr


class Match:
    """Raises an error that begins with `subject`, unless the two agree."""

    def __init__(
        self,
        schedule: FrozenSchedule,
        stage: LoweredStage,
        intrin: TensorIntrin,
        tiles: Mapping[IterVar, Tile],
        subject: str,
    ) -> None:
        self._intrin, self._subject = intrin, subject
        self.inputs: dict[Producer, Read] = {}
        """For each input of the intrinsic, the element of a tensor that is its first."""
        self.values: dict[Var, Expr] = {axis.var: tile.first for axis, tile in tiles.items()}
        """The values of the variables in the intrinsic's statements."""
        self._counters: list[Var] = []
        self._declared: dict[Var, Expr] = {}
        self._actual: dict[Expr, Expr] = {stage.coordinates[a]: t.first for a, t in tiles.items()}
        self._open = set(intrin.scalar_params) - set(intrin.arguments)
        op, reduction = intrin.op, stage.reduction
        self._kept = {*self._open, *_own_variables(op.body[0])}
        self._schedule, self._exact = schedule, ExactIndices(self._rename)
        for var, value in intrin.arguments.items():
            is_index = var.dtype in ("int32", "int64")
            self.values[var] = self._exact.index(value) if is_index else self._exact.value(value)
        if len(op.body) != len(stage.body) or (op.reduction is None) != (reduction is None):
            raise self._mismatch(op.body, stage.body)
        self._pair_axes(stage, op.axis, stage.axes, tiles)
        self._pair_axes(stage, op.reduce_axis, () if reduction is None else reduction.axis, tiles)
        for declared, actual in zip(op.body, stage.body, strict=True):
            self._compare(
                self._exact.value(substitute(declared, intrin.arguments)),
                normalize(substitute(actual, self._actual)),
            )

    def _rename(self, var: Var) -> Expr | None:
        if var in self._kept:
            return None
        known = self._declared.get(var, self.values.get(var))
        return self._schedule.size(var) if known is None else known

    def _pair_axes(
        self,
        stage: LoweredStage,
        declared: Sequence[IterVar],
        actual: Sequence[IterVar],
        tiles: Mapping[IterVar, Tile],
    ) -> None:
        """The last axes correspond. Those left over, on either side, must have extent 1."""
        extents = [tiles[axis].extent for axis in actual]
        for back in range(1, max(len(declared), len(actual)) + 1):
            extent = extents[-back] if back <= len(actual) else index(1)
            start, size = index(0), index(1)
            if back <= len(declared):
                start, size = self._range(declared[-back], extent)
            if difference(size, extent) != 0:
                raise ScheduleError(
                    f"{self._subject}: over ({', '.join(axis.name for axis in actual)}) the "
                    f"covered loops span {extents}, but the intrinsic is declared for "
                    f"{[axis.dom and axis.dom.extent for axis in declared]}. Split and reorder "
                    "the loops to that size, and tensorize the outermost of them."
                )
            offset = index(0)
            if extent is not index(1):
                offset = Var(actual[-back].name)
                self._counters.append(offset)
                coordinate = stage.coordinates[actual[-back]]
                self._actual[coordinate] = normalize(self._actual[coordinate] + offset)
            if back <= len(declared):
                self._declared[declared[-back].var] = normalize(start + offset)

    def _range(self, axis: IterVar, covered: Expr) -> tuple[Expr, Expr]:
        """The start and the extent of an axis of the intrinsic. A free extent takes `covered`."""
        assert axis.bounds is not None
        start, stop = axis.bounds
        if isinstance(stop, Var):
            self.values.setdefault(stop, covered)
        return self._exact.index(start), self._exact.index(stop - start)

    def _compare(self, declared: Expr, actual: Expr) -> None:
        pending, seen = [(declared, actual)], set[tuple[int, int]]()
        while pending:
            ours, theirs = pending.pop()
            if (id(ours), id(theirs)) in seen:
                continue
            seen.add((id(ours), id(theirs)))
            if (ours.dtype, theirs.dtype) == ("int32", INDEX):
                ours, theirs = _in_one_type(ours, theirs)
            if ours.dtype != theirs.dtype:
                raise self._mismatch(f"{ours} as {ours.dtype}", f"{theirs} as {theirs.dtype}")
            if isinstance(ours, Reduce) and isinstance(theirs, Reduce):
                pending += self._reduction_parts(ours, theirs)
            elif isinstance(ours, Read) and isinstance(theirs, Read):
                self._read(ours, theirs)
            elif isinstance(ours, Var) and ours in self._open:
                is_same = self.values.setdefault(ours, theirs) is theirs
                if not is_same or mentions(theirs, *self._counters):
                    raise self._mismatch(f"the one scalar {ours}", theirs)
            elif ours.dtype == INDEX and difference(ours, theirs) == 0:
                continue
            elif _label(ours) == _label(theirs):
                pending += zip(ours.operands, theirs.operands, strict=True)
            else:
                raise self._mismatch(ours, theirs)

    def _reduction_parts(self, ours: Reduce, theirs: Reduce) -> list[tuple[Expr, Expr]]:
        if (len(ours.source), ours.value_index) != (len(theirs.source), theirs.value_index):
            raise self._mismatch(ours, theirs)
        inputs = theirs.accumulators, theirs.terms
        parts = [
            (*each.source, each.condition, *each.start_values, *each.step(*inputs))
            for each in (ours, theirs)
        ]
        return list(zip(*parts, strict=True))

    def _read(self, ours: Read, theirs: Read) -> None:
        rank, padded = len(theirs.indices), [*[index(0)] * len(theirs.indices), *ours.indices]
        surplus, offsets = padded[: len(ours.indices)], padded[len(ours.indices) :]
        origin = tuple(normalize(theirs.indices[at] - offsets[at]) for at in range(rank))
        first = Read(theirs.producer, origin)
        if (
            self.inputs.setdefault(ours.producer, first) is not first
            or mentions(first, *self._counters)
            or any(each is not index(0) for each in surplus)
        ):
            raise self._mismatch(ours, theirs)

    def _mismatch(self, declared: object, actual: object) -> ScheduleError:
        return ScheduleError(
            f"{self._subject}: the computations do not match: where the intrinsic has {declared}, "
            f"the stage has {actual}. Declare the intrinsic with the stage's own expression, "
            "operand order and dtypes."
        )


def _in_one_type(ours: Expr, theirs: Expr) -> tuple[Expr, Expr]:
    """A term that is exact in the stage stays an int32 in the intrinsic, if it has a scalar."""
    match ours:
        case Binary("+", a, b):
            for known, rest in ((a, b), (b, a)):
                match known:
                    case Const(offset) | Cast(_, Expr(dtype="index") as offset):
                        return _in_one_type(rest, normalize(theirs - offset))
    return ours, cast(theirs, ours.dtype)


def _own_variables(value: Expr) -> tuple[Var, ...]:
    return (*value.accumulators, *value.terms) if isinstance(value, Reduce) else ()


def _label(node: Expr) -> tuple[object, ...]:
    """All that tells a node from another, but for its operands."""
    if not node.operands and not node.impure:
        return (id(node),)
    plain = (field for field in node.fields() if not isinstance(field, Node | tuple | CallSite))
    return (Binary if isinstance(node, Binary) else type(node), len(node.operands), *plain)
