"""Turns an expression of one lane of a vectorized loop into the vector of all of them."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ...ir import dtypes
from ...ir.arith.intervals import Interval, Intervals
from ...ir.arith.polynomial import constant_stride, from_terms, linear_in, simplify_node, terms
from ...ir.dtypes import INDEX
from ...ir.exact import exact_constant
from ...ir.expr import (
    COMPARISONS,
    DIVISIONS,
    FALSE,
    TRUE,
    Binary,
    Call,
    CallSite,
    Cast,
    Const,
    Expr,
    ExternCall,
    Not,
    Select,
    Var,
    binary,
    cast,
    constant,
    index,
    logical_not,
    variables,
)
from ...ir.guards import evaluation_guards
from ...ir.memory import Address, Buffer, Load
from ...ir.node import rewrite
from ...ir.vector import Broadcast, FirstLanes, Gather, Pack
from ..analysis.accesses import is_pure
from ..remarks import Reason, Remark
from .masks import Mask, only_if
from .shuffles import interleaved, lane_of
from .vector_memory import gather, load_pattern

_NARROW_INDEX = "int32"
_MAX_VERSIONS_PER_NODE = 8


class NotVectorizable(Exception):
    """The loop has to run serially."""

    def __init__(self, reason: Reason, subject: Buffer | str = "") -> None:
        self.remark = Remark(reason, subject)


@dataclass(frozen=True, eq=False)
class _Branch:
    """A branch of a select: its condition as `evaluation_guards` writes it, and its lanes."""

    guard: Expr
    mask: Mask
    outer: _Branch | None = None

    def enter(self, condition: Expr, mask: Mask) -> _Branch:
        guard = condition if self.guard is TRUE else Select(self.guard, condition, FALSE)
        return _Branch(guard, mask, self)

    def widened_to(self, guard: Expr) -> _Branch:
        """The enclosing branch that has this guard, or else this one."""
        branch: _Branch | None = self
        while branch is not None and branch.guard is not guard:
            branch = branch.outer
        return branch or self


_Steps: TypeAlias = Generator[tuple[Expr, _Branch], Expr, Expr]
"""Yields each operand that it needs, and is sent its vector: recursion without Python's stack."""


class VectorValues:
    def __init__(self, lane: Var, lanes: int, ranges: Mapping[Expr, Interval]) -> None:
        self.lane, self.lanes = lane, lanes
        self._intervals = Intervals({**ranges, lane: (0, lanes - 1)})
        self._variables: dict[Var, Var] = {}
        self._varying: set[object] = {lane, ExternCall}
        self.by_lane: list[Remark] = []
        """What each lane may have to do for itself."""

    def declare(self, var: Var, lanes: int) -> Var:
        """The variable, of one lane or of all, that stands for `var` from now on."""
        if lanes == 1:  # another copy of it may have been a vector
            self._varying.discard(var)
            self._variables.pop(var, None)
            return var
        self._varying.add(var)
        return self._variables.setdefault(var, Var(var.name, var.dtype, lanes))

    def varies(self, expr: Expr) -> bool:
        """Whether each lane has to evaluate `expr` for itself."""
        return not self._varying.isdisjoint(expr.symbols)

    def uniform(self, expr: Expr, mask: Mask) -> Expr:
        """A scalar that all lanes share. It reads and fails only if some lane is running."""
        return expr if mask.occupied or is_pure(expr) else only_if(mask.any, expr)

    def pattern(self, offset: Expr) -> tuple[Expr, list[int]] | None:
        """`offset` as a uniform base plus a constant for each lane, if it has that form."""
        base, rest = self.split(offset)
        if (linear := constant_stride(rest, self.lane)) and linear[1] is index(0):
            return base, [linear[0] * lane for lane in range(self.lanes)]
        if len(variables(rest)) > 1 or not is_pure(rest):
            return None
        steps = [exact_constant(rest, {self.lane: lane}) for lane in range(self.lanes)]
        return None if None in steps else (base, [step or 0 for step in steps])

    def split(self, offset: Expr) -> tuple[Expr, Expr]:
        """The uniform terms of `offset`, and the others."""
        all_terms = terms(offset)
        varying = {m: c for m, c in all_terms.items() if any(map(self.varies, m))}
        uniform = {m: c for m, c in all_terms.items() if m not in varying}
        return from_terms(uniform), from_terms(varying)

    def scalar_offsets(self, offset: Expr) -> list[Expr] | None:
        """`offset` in each lane, if scalar arithmetic gives that without a vector."""
        if not is_pure(offset) or any(v in self._variables for v in variables(offset)):
            return None
        return [self._in_lane(offset, k) for k in range(self.lanes)]

    def _in_lane(self, expr: Expr, position: int) -> Expr:
        lane: Expr = self.lane
        return rewrite(expr, simplify_node, {lane: index(position)}, {lane})

    def _is_loaded(self, offset: Expr) -> bool:
        """Whether it is a bare element, which each lane loads faster than it leaves a vector."""
        while isinstance(offset, Cast):
            offset = offset.value
        return isinstance(offset, Load) and self.scalar_offsets(offset.indices[0]) is not None

    def vector(self, expr: Expr, mask: Mask) -> Expr:
        """`expr` in every lane. Lanes outside `mask` are unspecified, and have no effect."""
        guards = evaluation_guards([expr]) if Select in expr.symbols else {}
        done: dict[Expr, dict[Mask, Expr]] = {}
        budget = _MAX_VERSIONS_PER_NODE * (len(guards) + 100) if guards else math.inf
        stack = [(expr, mask, self._steps(expr, _Branch(TRUE, mask)))]
        result: Expr | None = None
        while stack:
            node, lanes, steps = stack[-1]
            try:
                operand, branch = next(steps) if result is None else steps.send(result)
            except StopIteration as finished:
                result = done.setdefault(node, {})[lanes] = finished.value
                stack.pop()
                budget -= 1
                if budget < 0:
                    raise NotVectorizable(Reason.BRANCHES) from None
                if isinstance(node, ExternCall) and len(done[node]) > 1:
                    raise NotVectorizable(Reason.SHARED_CALL) from None
                continue
            # What an enclosing branch needs anyway is computed once, under that wider mask.
            branch = branch.widened_to(guards.get(operand, branch.guard))
            result = done.get(operand, {}).get(branch.mask)
            if result is None:
                stack.append((operand, branch.mask, self._steps(operand, branch)))
        assert result is not None
        return _convert(result, expr.dtype)

    def _steps(self, node: Expr, branch: _Branch) -> _Steps:
        """The vector of one node. That of an index may be narrower than an index."""
        if not self.varies(node):
            value = cast(self.uniform(node, branch.mask), self._working_type(node))
            return Broadcast(value, self.lanes)
        if node is self.lane:
            return Pack(tuple(constant(lane, _NARROW_INDEX) for lane in range(self.lanes)))
        if node.dtype == dtypes.HANDLE:
            raise NotVectorizable(Reason.STATEMENT)
        match node:
            case Var():
                return self._variables[node]
            case Load():
                return (yield from self._load(node, branch))
            case Select():
                return (yield from self._select(node, branch))
            case ExternCall():
                return (yield from self._call(node, branch))
            case Cast(dtype, value):
                if (ramp := self._converted_index(value, dtype, branch.mask)) is not None:
                    return ramp
                return _convert((yield value, branch), self._working_type(node))
            case Binary(op, a, b) if a.dtype == INDEX:
                if op in COMPARISONS and (leading := self._leading_lanes(op, a, b)) is not None:
                    return leading
                if op in COMPARISONS and (known := self._known_lanes(op, a, b)) is not None:
                    return known
                dtype = self._working_type(a, b, *([] if op in COMPARISONS else [node]))
                return Binary(
                    op, _convert((yield a, branch), dtype), _convert((yield b, branch), dtype)
                )
            case Binary(op, _, b) if op in DIVISIONS and not isinstance(b, Const):
                self.by_lane.append(Remark(Reason.DIVISION))
            case Call(_, name):  # the emitter knows which of them have a vector form
                self.by_lane.append(Remark(Reason.MATH_CALL, name))
        operands = []
        for operand in node.operands:
            operands.append(_convert((yield operand, branch), operand.dtype))
        return node.with_operands(operands)

    def _working_type(self, *nodes: Expr) -> str:
        if nodes[0].dtype == INDEX and all(self._intervals.fits(n, _NARROW_INDEX) for n in nodes):
            return _NARROW_INDEX
        return nodes[0].dtype

    def _converted_index(self, value: Expr, dtype: str, mask: Mask) -> Expr | None:
        """An index in another type, as a sum in one where that is exact or wraps alike.

        Few machines can convert a vector of int64 to floats.
        """
        if value.dtype != INDEX or dtype == dtypes.BOOL:
            return None
        is_float = dtypes.is_float(dtype)
        if is_float and self._working_type(value) == _NARROW_INDEX:
            return None
        if (pattern := self.pattern(value)) is None:
            return None
        summed = "float64" if is_float else dtype
        base = Broadcast(cast(self.uniform(pattern[0], mask), summed), self.lanes)
        steps = Pack(tuple(constant(step, summed) for step in pattern[1]))
        return cast(Binary("+", base, steps), dtype)

    def _leading_lanes(self, op: str, a: Expr, b: Expr) -> Expr | None:
        """A comparison that is linear in the lane, in terms of `FirstLanes`."""
        if not is_pure(a, b):
            return None
        linear = constant_stride(simplify_node(a - b), self.lane)
        if linear is None or not linear[0] or self.varies(linear[1]):
            return None
        stride, base = linear

        def below(bound: int) -> Expr:
            """The lanes in which `stride * lane + base < bound`."""
            if stride > 0:
                return FirstLanes(
                    simplify_node(simplify_node(bound + stride - 1 - base) // stride), self.lanes
                )
            return Not(
                FirstLanes(
                    simplify_node(simplify_node(base - bound - stride) // -stride), self.lanes
                )
            )

        if op in ("<", "<="):
            return below(int(op == "<="))
        equal = Binary("&", below(1), logical_not(below(0)))
        return equal if op == "==" else Not(equal)

    def _known_lanes(self, op: str, a: Expr, b: Expr) -> Expr | None:
        """A comparison that only the lane decides, such as one of its parity."""
        pattern = self.pattern(simplify_node(a - b)) if is_pure(a, b) else None
        if pattern is None or not isinstance(pattern[0], Const):
            return None
        return Pack(tuple(binary(op, index(pattern[0].value + step), 0) for step in pattern[1]))

    def _room(self, buffer: Buffer, offset: Expr) -> int:
        """How many narrow elements from `offset` on lie in the buffer, whatever the lane.

        To read them all is harmless, while a mask on such elements takes a branch for each lane.
        """
        if dtypes.itemsize(buffer.dtype) >= 4 or not isinstance(buffer.size, Const):
            return 0
        low, high = self._intervals.of(offset)
        is_inside = low is not None and low >= 0 and is_pure(offset)
        return int(buffer.size.value - high) if is_inside and high is not None else 0

    def _load(self, node: Load, branch: _Branch) -> _Steps:
        (offset,), mask = node.indices, branch.mask
        if mask.vector is not None and self._room(node.buffer, offset) > 0:
            mask = Mask(self.lanes, self.lanes, occupied=True)
        if pattern := self.pattern(offset):
            least = min(pattern[1])
            room = least + self._room(node.buffer, simplify_node(pattern[0] + least))
            loaded = load_pattern(
                node.buffer, self.uniform(pattern[0], mask), pattern[1], mask, room
            )
            if loaded is not None:
                return loaded
        offsets = self.scalar_offsets(offset)
        self.by_lane.append(Remark(self._why_gathered(offset), node.buffer))
        if offsets is None:
            base, rest = self.split(offset)
            if mask.vector is None and self._is_loaded(rest):
                offsets = [base + self._in_lane(rest, k) for k in range(self.lanes)]
            else:
                vector = yield rest, branch
                if mask.vector is not None and _suits_instruction(node, mask):
                    start = Address(node.buffer, index(0), ())
                    return Gather(start, self.uniform(base, mask), vector, mask.vector)
                offsets = lane_offsets(base, vector)
        return gather(node.buffer, offsets, mask)

    def _why_gathered(self, offset: Expr) -> Reason:
        if not is_pure(self.split(offset)[1]):
            return Reason.INDEXED_LOAD
        is_linear = linear_in(offset, self.lane) and self._variables.keys().isdisjoint(
            offset.symbols
        )
        return Reason.STRIDED_LOAD if is_linear else Reason.COMPUTED_LOAD

    def _select(self, node: Select, branch: _Branch) -> _Steps:
        taken = skipped = branch.mask
        if self.varies(node.condition):
            condition = yield node.condition, branch
            taken, skipped = taken.where(condition), skipped.unless(condition)
        else:
            condition = self.uniform(node.condition, branch.mask)
        a = yield node.true_value, branch.enter(node.condition, taken)
        b = yield node.false_value, branch.enter(logical_not(node.condition), skipped)
        dtype = self._working_type(node)
        if isinstance(condition, Pack) and {*condition.values} <= {TRUE, FALSE}:
            a, b = _convert(a, dtype), _convert(b, dtype)
            return interleaved([a if each is TRUE else b for each in condition.values])
        return Select(condition, _convert(a, dtype), _convert(b, dtype))

    def _call(self, node: ExternCall, branch: _Branch) -> _Steps:
        self.by_lane.append(Remark(Reason.EXTERN_CALL, node.name))
        args = []
        for arg in node.args:
            args.append(_convert((yield arg, branch), arg.dtype) if self.varies(arg) else arg)

        def call(lane: int) -> Expr:
            own = tuple(lane_of(arg, lane) for arg in args)
            return ExternCall(node.dtype, node.name, own, CallSite(), node.packed)

        return Pack(tuple(only_if(branch.mask.runs(k), call(k)) for k in range(self.lanes)))


def _suits_instruction(load: Load, mask: Mask) -> bool:
    """Loads of single lanes are faster, unless each needs a branch."""
    return bool(mask.others) and mask.lanes >= 4 and dtypes.itemsize(load.dtype) >= 4


def lane_offsets(base: Expr, rest: Expr) -> list[Expr]:
    """The scalar `base` plus each lane of `rest`."""
    return [base + cast(lane_of(rest, lane), INDEX) for lane in range(rest.lanes)]


def _convert(vector: Expr, dtype: str) -> Expr:
    if isinstance(vector, Broadcast):
        return Broadcast(cast(vector.value, dtype), vector.lanes)
    return cast(vector, dtype)
