"""Symbolic interval arithmetic on indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from ..bounds.sets.analyzer import Analyzer
from ..ir.arith.polynomial import normalize
from ..ir.expr import Binary, Const, Expr, Read, Select, Var, binary, index
from ..ir.node import postorder
from .analyzer import simplified


class Interval(NamedTuple):
    """Both ends are included. None is no bound."""

    low: Expr | None = None
    high: Expr | None = None

    @property
    def point(self) -> Expr | None:
        return self.low if self.low is self.high else None


Ranging = Callable[[Var], "Interval | None"]
"""The interval of a variable, or None if it stands still."""


def interval_of(expr: Expr, ranging: Ranging, analyzer: Analyzer) -> Interval:
    done: dict[Expr, Interval] = {}
    for node in postorder([expr]):
        parts = [done[operand] for operand in node.operands]
        points = [part.point for part in parts if part.point is not None]
        if isinstance(node, Var):
            done[node] = ranging(node) or Interval(node, node)
        elif isinstance(node, Read) or node.impure:
            done[node] = Interval()
        elif len(points) == len(parts):
            value = normalize(node.with_operands(points))
            done[node] = Interval(value, value)
        elif isinstance(node, Select):
            done[node] = hull(parts[1:], analyzer)
        elif isinstance(node, Binary):
            done[node] = _operation(node.op, parts[0], parts[1], analyzer)
        else:
            done[node] = Interval()
    return done[expr]


def hull(intervals: Sequence[Interval], analyzer: Analyzer) -> Interval:
    def join(a: Interval, b: Interval) -> Interval:
        ends = _apply("min", a.low, b.low), _apply("max", a.high, b.high)
        return Interval(*(end if end is None else simplified(end, analyzer) for end in ends))

    return reduce(join, intervals)


def _apply(op: str, a: Expr | None, b: Expr | None) -> Expr | None:
    return None if a is None or b is None else normalize(binary(op, a, b))


def _operation(op: str, a: Interval, b: Interval, analyzer: Analyzer) -> Interval:
    def either(x: Expr | None, y: Expr | None) -> Expr | None:
        return y if x is None else x if y is None else _apply(op, x, y)

    def is_at_least(value: Expr | None, least: int) -> bool:
        return value is not None and analyzer.implies(normalize(value >= least))

    if op == "+":
        return Interval(_apply(op, a.low, b.low), _apply(op, a.high, b.high))
    if op == "-":
        return Interval(_apply(op, a.low, b.high), _apply(op, a.high, b.low))
    if op == "min":
        return Interval(_apply(op, a.low, b.low), either(a.high, b.high))
    if op == "max":
        return Interval(either(a.low, b.low), _apply(op, a.high, b.high))
    if op == "*":
        a, b = (b, a) if a.point is not None else (a, b)
        if isinstance(b.point, Const) and b.point.value < 0:
            return Interval(_apply(op, a.high, b.point), _apply(op, a.low, b.point))
        if is_at_least(b.low, 0) and (b.point is not None or is_at_least(a.low, 0)):
            return Interval(_apply(op, a.low, b.low), _apply(op, a.high, b.high))
    if op in ("//", "%") and (divisor := b.point) is not None and is_at_least(divisor, 1):
        first, last = _apply("//", a.low, divisor), _apply("//", a.high, divisor)
        if op == "//":
            return Interval(first, last)
        if is_at_least(_apply("-", first, last), 0):
            low = _apply(op, a.low, divisor)
            return Interval(low, _apply("+", low, _apply("-", a.high, a.low)))
        return Interval(index(0), normalize(divisor - 1))
    return Interval()
