"""Comparisons of sizes that are polynomials, which isl cannot make. sympy is slow to import, so
it is loaded only when a size is symbolic."""

from __future__ import annotations

from typing import Any

from ...ir.arith.polynomial import difference
from ...ir.expr import Binary, Const, Expr
from ...ir.node import postorder


def never_exceeds(size: Expr, limit: Expr) -> bool:
    """Whether `size <= limit` is seen to hold whenever the variables in them are positive."""
    if (gap := difference(size, limit)) is not None:
        return gap <= 0
    import sympy

    operations = {
        "+": sympy.Add,
        "-": lambda a, b: a - b,
        "*": sympy.Mul,
        "//": lambda a, b: sympy.floor(a / b),
        "%": lambda a, b: a - b * sympy.floor(a / b),  # sympy leaves Mod alone
        "min": sympy.Min,
        "max": sympy.Max,
    }
    terms: dict[Expr, Any] = {}
    for node in postorder([size, limit]):
        if isinstance(node, Const):
            terms[node] = sympy.Integer(int(node.value))
        elif isinstance(node, Binary) and node.op in operations:
            terms[node] = operations[node.op](terms[node.a], terms[node.b])
        else:  # as 1 plus something, so that the sign of an expanded polynomial shows
            terms[node] = 1 + sympy.Dummy(integer=True, nonnegative=True)
    return bool(sympy.expand(terms[limit] - terms[size]).is_nonnegative)
