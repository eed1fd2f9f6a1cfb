"""Replaces each unrolled loop by copies of its body."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.arith.polynomial import simplify_node
from ...ir.dtypes import INDEX
from ...ir.errors import LimitError
from ...ir.expr import Const, all_of, index
from ...ir.limits import MAX_EXPRESSION_NODES, MAX_UNROLLED_STATEMENTS
from ...ir.stmt import (
    Evaluate,
    For,
    Stmt,
    Store,
    block,
    children,
    map_children,
    specialize,
    walk,
    when,
)
from ..analysis.accesses import freeze, own_nodes


def unroll(body: Stmt) -> Stmt:
    """Copies that may lie outside a loop's bounds are guarded."""
    _unrolled_size(body)
    return _expand(body)


def _expand(statement: Stmt) -> Stmt:
    if not (isinstance(statement, For) and statement.kind == "unrolled"):
        return map_children(statement, _expand)
    var = statement.var
    result: list[Stmt] = []
    start = freeze(f"{var.name}.start", statement.start, result)
    stop = freeze(f"{var.name}.stop", statement.stop, result)
    for value in map(index, _possible_values(statement)):
        inside = all_of([simplify_node(start <= value), simplify_node(value < stop)])
        # Outer loops first, so that the bounds of inner ones can become constants.
        result.append(when(inside, _expand(specialize(statement.body, {var: value}))))
    return block(result)


def _possible_values(loop: For) -> range:
    assert loop.width is not None
    start = loop.start.value if isinstance(loop.start, Const) else 0
    return range(start, loop.stop.value if isinstance(loop.stop, Const) else loop.width)


class _Size(NamedTuple):
    statements: int
    operations: int


def _unrolled_size(statement: Stmt) -> _Size:
    """How large `statement` will be. Raises if a loop in it would grow beyond the limits."""
    if isinstance(statement, Store | Evaluate):
        return _Size(1, sum(node.dtype != INDEX for node in own_nodes(statement)))
    parts = [_unrolled_size(child) for child in children(statement)]
    size = _Size(sum(p.statements for p in parts), sum(p.operations for p in parts))
    if not (isinstance(statement, For) and statement.kind == "unrolled"):
        return size
    values = _possible_values(statement)
    copies = max(values.stop - values.start, 0)
    size = _Size(max(size.statements, 1) * copies, size.operations * copies)
    if copies > 1:
        _check(statement, size.statements, MAX_UNROLLED_STATEMENTS, "statements")
        _check(statement, size.operations, MAX_EXPRESSION_NODES, "operations")
    return size


def _check(loop: For, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        written = [inner.buffer.name for inner in walk(loop) if isinstance(inner, Store)]
        stage = f"stage {written[-1]}: " if written else ""
        raise LimitError(
            f"{stage}unrolling axis {loop.var.name}, with the unrolled loops inside it, would "
            f"make {amount:,} {unit}, and the limit is {limit:,}. Split the axis and unroll only "
            "the inner part, or unroll fewer axes."
        )
