"""Puts values in the place of their names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...ir.dtypes import BOOL, INDEX
from ...ir.expr import Expr
from ...ir.stmt import Block, For, Let, Stmt, block, map_children, specialize
from ..analysis.accesses import is_pure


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


def with_lane_indices_inlined(loop: For) -> For:
    """Without the names for index arithmetic on the lane, which would hide dense accesses."""

    def is_lane_index(value: Expr) -> bool:
        return value.dtype in (INDEX, BOOL) and loop.var in value.symbols and is_pure(value)

    return replace(loop, body=inline_lets(loop.body, is_lane_index))
