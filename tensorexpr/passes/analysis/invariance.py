"""What stays the same while a loop runs."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.expr import Expr
from ...ir.stmt import Stmt
from .accesses import is_pure


def invariance(scope: Stmt) -> Callable[..., bool]:
    """The test of whether expressions may be evaluated before `scope`, instead of inside it."""

    def is_invariant(*exprs: Expr) -> bool:
        return is_pure(*exprs) and all(scope.defined.isdisjoint(expr.symbols) for expr in exprs)

    return is_invariant
