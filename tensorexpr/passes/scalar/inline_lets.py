"""Puts values in the place of their names."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.expr import Expr
from ...ir.stmt import Block, Let, Stmt, block, map_children, specialize


def inline_lets(body: Stmt, should_inline: Callable[[Expr], bool]) -> Stmt:
    """`should_inline` is asked of each value, with the names before it already inlined."""
    if Let not in body.symbols:
        return body
    if not isinstance(body, Block):
        return map_children(body, lambda child: inline_lets(child, should_inline))
    kept: list[Stmt] = []
    values: dict[Expr, Expr] = {}
    for statement in body.body:
        statement = specialize(statement, values)
        if isinstance(statement, Let) and should_inline(statement.value):
            values[statement.var] = statement.value
        else:
            kept.append(inline_lets(statement, should_inline))
    return block(kept)
