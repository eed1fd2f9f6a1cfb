"""Uses the cheaper of C's divisions where that gives the same index."""

from __future__ import annotations

from ...bounds.sets.analyzer import Analyzer
from ...ir.dtypes import INDEX
from ...ir.expr import Binary, Expr, index
from ...ir.node import nodes_with
from ...ir.stmt import Stmt, map_own_expressions
from .simplify import map_with_analyzer

_FLOORED = frozenset({"//", "%"})


def use_plain_division(body: Stmt, analyzer: Analyzer) -> Stmt:
    """Where no operand is negative, rounding down is C's own division."""
    if body.symbols.isdisjoint(_FLOORED):
        return body
    done: dict[Expr, Expr] = {}

    def convert(expr: Expr) -> Expr:
        for node in nodes_with(_FLOORED, [expr]):
            operands = [done.get(operand, operand) for operand in node.operands]
            done[node] = node.with_operands(operands)
            match node:
                case Binary("//" | "%" as op, a, b) if a.dtype == INDEX and a.lanes == 1:
                    signs = Binary("&", Binary("<=", index(0), a), Binary("<", index(0), b))
                    if analyzer.implies(signs):
                        done[node] = Binary("truncdiv" if op == "//" else "truncmod", *operands)
        return done.get(expr, expr)

    return map_own_expressions(map_with_analyzer(body, analyzer, use_plain_division), convert)
