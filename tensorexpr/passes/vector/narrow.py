"""Does the integer arithmetic of vectorized loops in the narrowest type that is exact."""

from __future__ import annotations

from ...ir.arith.narrowing import narrowed
from ...ir.stmt import Stmt, is_vectorized, map_children, map_own_expressions, transform


def narrow_lanes(statement: Stmt) -> Stmt:
    if "vectorized" not in statement.symbols:
        return statement
    if is_vectorized(statement):
        return transform(statement, lambda s: map_own_expressions(s, lambda e: narrowed([e])[0]))
    return map_children(statement, narrow_lanes)
