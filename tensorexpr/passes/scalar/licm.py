"""Loop-invariant code motion, of what gcc leaves in a loop: divisions and prefetches.

It moves no division that might trap, nor one in a branch of the loop's body.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.dtypes import INDEX
from ...ir.expr import DIVISIONS, Binary, Const, Expr, Var
from ...ir.node import nodes_with, postorder, substitute
from ...ir.stmt import (
    Allocate,
    For,
    Let,
    Prefetch,
    Stmt,
    block,
    expressions,
    map_children,
    statements_of,
    substitute_in,
    walk,
)
from ..analysis.accesses import is_invariant

_NEVER_TRAPPING = {"truncdiv": "//", "truncmod": "%"}
_MOVABLE = DIVISIONS | {Prefetch}


def hoist_invariants(body: Stmt) -> Stmt:
    if For not in body.symbols or body.symbols.isdisjoint(_MOVABLE):
        return body
    if not isinstance(body, For):
        return map_children(body, hoist_invariants)
    lets, inside = _name_divisions(body)
    body = replace(body, body=hoist_invariants(inside))  # which may define more names
    statements = statements_of(body.body)
    local = {each.buffer for each in statements if isinstance(each, Allocate)}
    prefetches = [
        each
        for each in (statements if body.kind == "serial" else ())
        if isinstance(each, Prefetch)
        and each.buffer not in local
        and is_invariant(body, *each.indices)
    ]
    rest = block(each for each in statements if each not in prefetches)
    return block([*lets, *prefetches, replace(body, body=rest)])


def _name_divisions(loop: For) -> tuple[list[Stmt], Stmt]:
    """A `Let` for each invariant division, and the loop's body with their names."""
    body = loop.body
    lets: list[Stmt] = []
    names: dict[Expr, Expr] = {}
    for node in nodes_with(DIVISIONS, (e for each in walk(body) for e in expressions(each))):
        if isinstance(node, Binary) and node.op in DIVISIONS and is_invariant(loop, node):
            if all(map(_is_index_arithmetic, postorder([node]))):
                a, b = (substitute(operand, names) for operand in node.operands)
                # What is proven of the operands holds inside the loop, which may never run.
                op = node.op if isinstance(b, Const) else _NEVER_TRAPPING.get(node.op, node.op)
                var = names[node] = Var("quotient" if op in ("//", "truncdiv") else "remainder")
                lets.append(Let(var, Binary(op, a, b)))
    return lets, substitute_in(body, names, DIVISIONS)


def _is_index_arithmetic(node: Expr) -> bool:
    return isinstance(node, Const | Var | Binary) and node.dtype == INDEX and node.lanes == 1
