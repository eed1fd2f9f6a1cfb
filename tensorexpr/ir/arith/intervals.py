"""Interval arithmetic on integer expressions: cheap, sound, and asked before isl.

One set of rules serves two kinds of ends. Those of `Intervals` are numbers, and those of
`SymbolicIntervals` are expressions of the variables that stand still.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeAlias, TypeVar

from .. import dtypes
from ..dtypes import INDEX
from ..expr import FOLD, Binary, Cast, Const, Expr, Read, Select, Var, binary, index
from ..node import postorder
from .polynomial import Terms, normalize, simplify_node, subtract

End = TypeVar("End", int, Expr)
Ends: TypeAlias = tuple[End | None, End | None]
"""The least and the greatest value, both included. None is no bound."""
Interval: TypeAlias = Ends[int]
SymbolicInterval: TypeAlias = Ends[Expr]

UNBOUNDED = None, None
_HUGE = 1 << 128
"""No bound beyond this is kept: a chain of squares would double its digits at each step."""


class _Rules(Generic[End]):
    """The interval of each operation, from those of its operands."""

    def __init__(self, known: dict[Expr, Ends[End]]) -> None:
        self._known: dict[Expr, Ends[End]] = known

    def of(self, expr: Expr) -> Ends[End]:
        known = self._known
        if expr not in known:
            for node in postorder([expr], known):
                known[node] = self._node(node, [known[operand] for operand in node.operands])
        return known[expr]

    def hull(self, a: Ends[End], b: Ends[End]) -> Ends[End]:
        return self._apply("min", a[0], b[0]), self._apply("max", a[1], b[1])

    def _node(self, node: Expr, parts: list[Ends[End]]) -> Ends[End]:
        if isinstance(node, Binary):
            return self._operation(node.op, parts[0], parts[1])
        return self.hull(parts[1], parts[2]) if isinstance(node, Select) else UNBOUNDED

    def _operation(self, op: str, a: Ends[End], b: Ends[End]) -> Ends[End]:
        apply = self._apply
        match op:
            case "+":
                return apply(op, a[0], b[0]), apply(op, a[1], b[1])
            case "-":
                return apply(op, a[0], b[1]), apply(op, a[1], b[0])
            case "min":
                return apply(op, a[0], b[0]), self._either(op, a[1], b[1])
            case "max":
                return self._either(op, a[0], b[0]), apply(op, a[1], b[1])
            case "*":
                return self._product(a, b) or self._product(b, a) or UNBOUNDED
            case "//" if self._is_at_least(b[0], 1):
                return self._quotient(a, b)
            case "%" if self._is_at_least(b[0], 1):
                return self._remainder(a, b)
            case ">>" if (count := self._constant(b)) is not None and 0 <= count < 63:
                return self._quotient(a, (self._number(1 << count),) * 2)
            case "<<" if (count := self._constant(b)) is not None and 0 <= count < 63:
                return self._operation("*", a, (self._number(1 << count),) * 2)
            case "&" if self._is_at_least(b[0], 0) or self._is_at_least(a[0], 0):
                return self._number(0), (b if self._is_at_least(b[0], 0) else a)[1]
        return UNBOUNDED

    def _product(self, a: Ends[End], b: Ends[End]) -> Ends[End] | None:
        """None unless the signs tell which ends meet."""
        if self._is_point(b):
            ends = self._apply("*", a[0], b[0]), self._apply("*", a[1], b[0])
            if self._is_at_least(b[0], 0):
                return ends
            if self._is_at_least(self._apply("-", self._number(0), b[0]), 0):
                return ends[1], ends[0]
        elif self._is_at_least(a[0], 0) and self._is_at_least(b[0], 0):
            return self._apply("*", a[0], b[0]), self._apply("*", a[1], b[1])
        return None

    def _quotient(self, a: Ends[End], b: Ends[End]) -> Ends[End]:
        ends = self._apply("//", a[0], b[0]), self._apply("//", a[1], b[0])
        # A greater divisor brings the quotient towards 0.
        return ends if self._is_point(b) else self.hull(ends, (self._number(0), self._number(0)))

    def _remainder(self, a: Ends[End], b: Ends[End]) -> Ends[End]:
        apply = self._apply
        if self._is_point(b) and self._is_at_least(apply("-", *self._quotient(a, b)), 0):
            low = apply("%", a[0], b[0])
            return low, apply("+", low, apply("-", a[1], a[0]))
        return self._number(0), apply("-", b[1], self._number(1))

    def _constant(self, ends: Ends[End]) -> int | None:
        first = ends[0] if self._is_point(ends) else None
        return int(first) if isinstance(first, int | Const) else None

    def _either(self, op: str, a: End | None, b: End | None) -> End | None:
        return b if a is None else a if b is None else self._apply(op, a, b)

    def _apply(self, op: str, a: End | None, b: End | None) -> End | None:
        raise NotImplementedError

    def _number(self, value: int) -> End:
        raise NotImplementedError

    def _is_point(self, ends: Ends[End]) -> bool:
        raise NotImplementedError

    def _is_at_least(self, end: End | None, least: int) -> bool:
        raise NotImplementedError


class Intervals(_Rules[int]):
    """Constant bounds, given those of some variables or terms. Values wrap, and indices do not."""

    def __init__(self, ranges: Mapping[Expr, Interval]) -> None:
        super().__init__(dict(ranges))
        self._given = dict(ranges)
        self._ordered: dict[tuple[Expr, Expr], bool] = {}

    def of_terms(self, polynomial: Terms) -> Interval:
        total: Interval = 0, 0
        for monomial, scale in polynomial.items():
            term: Interval = scale, scale
            for atom in monomial:
                term = self._operation("*", self.of(atom), term)
            total = self._operation("+", total, term)
        return total

    def fits(self, expr: Expr, dtype: str) -> bool:
        return _fits(self.of(expr), dtype)

    def assuming(self, conditions: Iterable[Expr]) -> Intervals:
        """With what those of `conditions` say that compare one term with a constant."""
        narrowed = Intervals(self._given)
        for term, (least, most) in filter(None, map(stated_interval, conditions)):
            low, high = narrowed.of(term)
            ends = self._either("max", low, least), self._either("min", high, most)
            narrowed._given[term] = narrowed._known[term] = ends
        return narrowed

    def never_exceeds(self, a: Expr | None, b: Expr | None) -> bool:
        """Whether the index `a` is seen to be at most `b`, through the min and max of either."""
        if a is None or b is None:
            return False
        if (a, b) not in self._ordered:
            is_seen = self._is_at_least(self.of_terms(subtract(b, a))[0], 0)
            if not is_seen and isinstance(a, Binary) and a.op in ("min", "max"):
                quantifier = all if a.op == "max" else any
                is_seen = quantifier(self.never_exceeds(side, b) for side in a.operands)
            if not is_seen and isinstance(b, Binary) and b.op in ("min", "max"):
                quantifier = all if b.op == "min" else any
                is_seen = quantifier(self.never_exceeds(a, side) for side in b.operands)
            self._ordered[a, b] = is_seen
        return self._ordered[a, b]

    def _node(self, node: Expr, parts: list[Interval]) -> Interval:
        dtype = node.dtype
        if dtype != INDEX and dtype != dtypes.BOOL and not dtypes.is_integer(dtype):
            return UNBOUNDED
        if isinstance(node, Const):
            return int(node.value), int(node.value)
        if isinstance(node, Cast):
            return parts[0] if _fits(parts[0], dtype) else dtypes.integer_range(dtype)
        low, high = ends = super()._node(node, parts)
        if dtype != INDEX:
            return ends if _fits(ends, dtype) else dtypes.integer_range(dtype)
        return ends if abs(low or 0) + abs(high or 0) < _HUGE else UNBOUNDED

    def _product(self, a: Interval, b: Interval) -> Interval | None:
        if a[0] is None or a[1] is None or b[0] is None or b[1] is None:
            return super()._product(a, b)
        corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
        return min(corners), max(corners)

    def _apply(self, op: str, a: int | None, b: int | None) -> int | None:
        return None if a is None or b is None else FOLD[op](a, b)

    def _number(self, value: int) -> int:
        return value

    def _is_point(self, ends: Interval) -> bool:
        return ends[0] is not None and ends[0] == ends[1]

    def _is_at_least(self, end: int | None, least: int) -> bool:
        return end is not None and end >= least


def stated_interval(condition: Expr) -> tuple[Expr, Interval] | None:
    """The term that a `<` or `<=` of indices compares with a constant, and what it says of it."""
    match condition:
        case Binary("<" | "<=" as op, a, b) if a.dtype == INDEX:
            constraint = subtract(b, a)
            offset = constraint.pop((), 0) - (op == "<")
            match list(constraint.items()):
                case [((term,), scale)]:
                    end = offset // abs(scale)
                    return term, ((-end, None) if scale > 0 else (None, end))
    return None


def _fits(ends: Interval, dtype: str) -> bool:
    (low, high), (least, greatest) = ends, dtypes.integer_range(dtype)
    return low is not None and high is not None and least <= low and high <= greatest


class SymbolicIntervals(_Rules[Expr]):
    """Bounds on indices in terms of the variables and reads for which `ranging` gives None.

    `implies` proves the signs of factors and divisors. Without it only constants have one.
    """

    def __init__(
        self,
        ranging: Callable[[Expr], SymbolicInterval | None],
        implies: Callable[[Expr], bool] = lambda condition: False,
    ) -> None:
        super().__init__({})
        self._ranging, self._implies = ranging, implies

    def _node(self, node: Expr, parts: list[SymbolicInterval]) -> SymbolicInterval:
        if isinstance(node, Var | Read) and (ends := self._ranging(node)):
            return ends
        if node.impure:
            return UNBOUNDED
        points = [low for low, high in parts if low is high and low is not None]
        if len(points) == len(parts):
            value = simplify_node(node.with_operands(points))
            return value, value
        return super()._node(node, parts) if node.dtype == INDEX else UNBOUNDED

    def _apply(self, op: str, a: Expr | None, b: Expr | None) -> Expr | None:
        return None if a is None or b is None else normalize(binary(op, a, b))

    def _number(self, value: int) -> Expr:
        return index(value)

    def _is_point(self, ends: SymbolicInterval) -> bool:
        return ends[0] is not None and ends[0] is ends[1]

    def _is_at_least(self, end: Expr | None, least: int) -> bool:
        if isinstance(end, Const):
            return bool(end.value >= least)
        return end is not None and self._implies(normalize(end >= least))
