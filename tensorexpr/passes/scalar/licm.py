"""Moves index divisions out of the loops in which they do not vary.

gcc leaves one that might trap where it is, and one in a branch of the loop's body.
"""

from __future__ import annotations

from ...ir.dtypes import INDEX
from ...ir.expr import DIVISIONS, Binary, Const, Expr, Var
from ...ir.node import rewrite
from ...ir.stmt import For, Let, Stmt, all_nodes, block, map_children, rewrite_expressions, walk

_NEVER_TRAPPING = {"truncdiv": "//", "truncmod": "%"}


def hoist_divisions(body: Stmt) -> Stmt:
    if not isinstance(body, For):
        return map_children(body, hoist_divisions)
    nodes = all_nodes(body.body)
    if not any(map(_is_division, nodes)):
        return body
    varying = {inner.var for inner in walk(body) if isinstance(inner, For | Let)}
    invariant: set[Expr] = set()
    lets: list[Stmt] = []
    names: dict[Expr, Expr] = {}
    for node in nodes:
        is_pure = isinstance(node, Const | Var | Binary) and node.dtype == INDEX
        if is_pure and node not in varying and invariant.issuperset(node.operands):
            invariant.add(node)
            if isinstance(node, Binary) and _is_division(node):
                a, b = (rewrite(operand, lambda part: part, names) for operand in node.operands)
                # What is proven of the operands holds inside the loop, which may never run.
                op = node.op if isinstance(b, Const) else _NEVER_TRAPPING.get(node.op, node.op)
                var = names[node] = Var("quotient" if op in ("//", "truncdiv") else "remainder")
                lets.append(Let(var, Binary(op, a, b)))

    def replace(inside: Stmt) -> Stmt:
        return hoist_divisions(rewrite_expressions(inside, lambda e: e, names) if lets else inside)

    return block([*lets, map_children(body, replace)])


def _is_division(node: Expr) -> bool:
    return (
        isinstance(node, Binary)
        and node.op in DIVISIONS
        and node.dtype == INDEX
        and node.lanes == 1
    )
