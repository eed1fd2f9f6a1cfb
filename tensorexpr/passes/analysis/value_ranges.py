"""Constant bounds on integer expressions, from those of the loops around them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

from ...ir import dtypes
from ...ir.expr import FOLD, Binary, Cast, Const, Expr, Select
from ...ir.node import postorder

Interval: TypeAlias = tuple[float, float]
"""The least and the greatest value."""

_ANYTHING = (-math.inf, math.inf)


class Intervals:
    def __init__(self, variables: Mapping[Expr, Interval]) -> None:
        self._known = dict(variables)

    def of(self, expr: Expr) -> Interval:
        for node in postorder([expr], self._known, _index_operands):
            self._known[node] = self._combine(node)
        return self._known[expr]

    def fits(self, expr: Expr, dtype: str) -> bool:
        (low, high), (least, greatest) = self.of(expr), dtypes.integer_range(dtype)
        return least <= low and high <= greatest

    def _combine(self, node: Expr) -> Interval:
        known = self._known
        match node:
            case Const(value):
                return value, value
            case Cast(_, value) if dtypes.is_integer(value.dtype) and dtypes.bits(value.dtype) < 64:
                return dtypes.integer_range(value.dtype)
            case Select(_, a, b):
                return min(known[a][0], known[b][0]), max(known[a][1], known[b][1])
            case Binary("%", _, Const(divisor)) if divisor > 0:
                return 0, divisor - 1
            case Binary("min" | "max" as op, a, b):
                return FOLD[op](known[a][0], known[b][0]), FOLD[op](known[a][1], known[b][1])
            case Binary("+" | "-" | "*" | "//" as op, a, b):
                small = all(abs(end) < 1 << 63 for end in (*known[a], *known[b]))
                if small and (op != "//" or known[b][0] > 0):
                    corners = [FOLD[op](x, y) for x in known[a] for y in known[b]]
                    return min(corners), max(corners)
        return _ANYTHING


def _index_operands(node: Expr) -> list[Expr]:
    return [operand for operand in node.operands if operand.dtype == dtypes.INDEX]
