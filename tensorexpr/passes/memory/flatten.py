"""Gives every access one index: the element's row-major position."""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Expr
from ...ir.memory import Buffer, Load
from ...ir.stmt import Prefetch, Stmt, Store, rewrite_expressions, transform


def flatten(body: Stmt) -> Stmt:
    """Buffers keep their shapes. One without dimensions is accessed at index 0."""
    return transform(rewrite_expressions(body, _flatten_load), _flatten_statement)


def _flatten_load(expr: Expr) -> Expr:
    return Load(expr.buffer, _flat(expr.buffer, expr.indices)) if isinstance(expr, Load) else expr


def _flatten_statement(statement: Stmt) -> Stmt:
    if isinstance(statement, Store | Prefetch):
        return replace(statement, indices=_flat(statement.buffer, statement.indices))
    return statement


def _flat(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return indices if len(indices) == 1 else (buffer.offset(indices),)
