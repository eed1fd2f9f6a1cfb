"""Matches what a stage computes in one tile against what an intrinsic is declared to compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..ir.arith.polynomial import constant_stride, difference, linear_in, normalize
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
    step: Expr


class Placement(NamedTuple):
    """Where a tensor of the intrinsic lies in one of the program."""

    tensor: Producer
    origin: tuple[Expr, ...]
    steps: tuple[tuple[Expr, ...], ...]
    """For each dimension of the intrinsic's, how the indices move from an element to the next."""

    def element(self, offsets: Sequence[Expr]) -> list[Expr]:
        moves = list(zip(offsets, self.steps, strict=True))
        return [
            normalize(sum((offset * step[at] for offset, step in moves), start))
            for at, start in enumerate(self.origin)
        ]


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
        self.inputs: dict[Producer, Placement] = {}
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
        steps = tuple(
            tuple(tiles[axis].step if axis is paired else index(0) for axis in stage.axes)
            for paired in self._pair_axes(stage, op.axis, stage.axes, tiles)
        )
        corner = tuple(tiles[axis].first for axis in stage.axes)
        self.outputs = [Placement(tensor, corner, steps) for tensor in stage.tensors]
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
    ) -> list[IterVar | None]:
        """The partner of each declared axis. Those left over, on either side, have extent 1."""
        extents = [tiles[axis].extent for axis in actual]
        idle = [axis for axis in actual if tiles[axis].extent is index(1)]
        dropped = set(idle[: max(len(actual) - len(declared), 0)])
        kept = [axis for axis in actual if axis not in dropped]
        partners: list[IterVar | None] = []
        for ours, theirs in zip_longest(reversed(declared), reversed(kept)):
            extent = index(1) if theirs is None else tiles[theirs].extent
            start, size = (index(0), index(1)) if ours is None else self._range(ours, extent)
            if difference(size, extent) != 0:
                raise ScheduleError(
                    f"{self._subject}: over ({', '.join(axis.name for axis in actual)}) the "
                    f"covered loops span {extents}, but the intrinsic is declared for "
                    f"{[axis.dom and axis.dom.extent for axis in declared]}. Split and reorder "
                    "the loops to that size, and tensorize the outermost of them."
                )
            offset = index(0)
            if extent is not index(1):
                offset = Var(theirs.name)
                self._counters.append(offset)
                coordinate, tile = stage.coordinates[theirs], tiles[theirs]
                self._actual[coordinate] = normalize(tile.first + offset * tile.step)
            if ours is not None:
                self._declared[ours.var] = normalize(start + offset)
                partners.insert(0, theirs)
        return partners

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
        known = self.inputs.get(ours.producer)
        steps = (
            known.steps
            if known
            else tuple(self._step(ours, theirs, at) for at in range(len(ours.indices)))
        )
        if steps and len(steps[0]) != len(theirs.indices):
            raise self._mismatch(ours, theirs)
        backward = [normalize(-each) for each in ours.indices]
        origin = Placement(theirs.producer, theirs.indices, steps).element(backward)
        first = Read(theirs.producer, tuple(origin))
        if mentions(first, *self._counters) or (
            known and Read(known.tensor, known.origin) is not first
        ):
            raise self._mismatch(ours, theirs)
        self.inputs[ours.producer] = Placement(theirs.producer, tuple(origin), steps)

    def _step(self, ours: Read, theirs: Read, at: int) -> tuple[Expr, ...]:
        """As a counter shows that moves this dimension alone. Else the last ones correspond."""
        others = (*ours.indices[:at], *ours.indices[at + 1 :])
        for counter in self._counters:
            own = constant_stride(ours.indices[at], counter)
            moves = [linear_in(each, counter) for each in theirs.indices]
            if own and own[0] and all(moves) and not any(mentions(o, counter) for o in others):
                return tuple(normalize(move[0] // own[0]) for move in moves if move)
        same = at - len(ours.indices) + len(theirs.indices)
        if same < 0 and ours.indices[at] is not index(0):
            raise self._mismatch(ours, theirs)
        return tuple(index(int(each == same)) for each in range(len(theirs.indices)))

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
