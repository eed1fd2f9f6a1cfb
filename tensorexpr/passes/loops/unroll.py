"""Replaces each unrolled loop by copies of its body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...ir.arith.polynomial import simplify_node, terms
from ...ir.dtypes import INDEX
from ...ir.errors import LimitError
from ...ir.expr import Const, Expr, Select, all_of, index
from ...ir.limits import MAX_EXPRESSION_NODES, MAX_UNROLLED_STATEMENTS
from ...ir.memory import Load
from ...ir.node import join_symbols, postorder, rewrite
from ...ir.stmt import (
    Evaluate,
    For,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    block,
    children,
    expressions,
    is_vectorized,
    map_children,
    map_own_expressions,
    simplify_scalar,
    specialize,
    stored_buffers,
    walk,
    when,
)
from ..analysis.accesses import is_pure, own_nodes
from ..bindings import freeze


def unroll(body: Stmt) -> Stmt:
    """Copies that may lie outside a loop's bounds are guarded."""
    return _expand(body, {}, lambda loop: True)


def unroll_irregular(body: Stmt) -> Stmt:
    """Unrolls the loops whose copies differ in more than their addresses.

    The others can wait until their bodies are vectorized, which is then done once for all copies.
    """
    _unrolled_size(body)
    opaque: set[object] = {Select, "min", "max"}
    for each in walk(body):
        if isinstance(each, Let) or is_vectorized(each):
            opaque.add(each.var)
    return _expand(body, {}, lambda loop: not _is_regular(loop, opaque))


def _expand(statement: Stmt, values: dict[Expr, Expr], is_due: Callable[[For], bool]) -> Stmt:
    """`values` are those of the unrolled loops around `statement`."""
    if "unrolled" not in statement.symbols:
        return specialize(statement, values)
    change = partial(rewrite, rule=simplify_scalar, done=dict(values), only=values)
    if isinstance(statement, If) and isinstance(decided := change(statement.condition), Const):
        return _expand(when(decided, *children(statement)), values, is_due)
    statement = map_own_expressions(statement, change)
    if not (isinstance(statement, For) and statement.kind == "unrolled" and is_due(statement)):
        return map_children(statement, lambda child: _expand(child, values, is_due))
    var = statement.var
    result: list[Stmt] = []
    start = freeze(f"{var.name}.start", statement.start, result)
    stop = freeze(f"{var.name}.stop", statement.stop, result)
    for value in map(index, _possible_values(statement)):
        inside = all_of([simplify_node(start <= value), simplify_node(value < stop)])
        result.append(when(inside, _expand(statement.body, values | {var: value}, is_due)))
    return block(result)


def _is_regular(loop: For, opaque: set[object]) -> bool:
    """Whether it has constant bounds, and its variable only shifts addresses.

    A term of an address that also has one of the symbols `opaque` may do more than that.
    """
    if not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return False
    var = loop.var

    def only_shifts(offset: Expr) -> bool:
        symbols = (join_symbols((), monomial) for monomial in terms(offset))
        return is_pure(offset) and all(var not in s or opaque.isdisjoint(s) for s in symbols)

    def uses(part: Expr | Stmt) -> list[Expr]:
        """The operands that take `var` for more than that."""
        found = expressions(part) if isinstance(part, Stmt) else list(part.operands)
        if isinstance(part, (Load, Store, Prefetch)) and all(map(only_shifts, part.indices)):
            found = found[len(part.indices) :]
        return [each for each in found if var in each.symbols]

    return var not in set(
        postorder((e for each in walk(loop.body) for e in uses(each)), operands=uses)
    )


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
        written = stored_buffers(loop)
        stage = f"stage {written[-1].name}: " if written else ""
        raise LimitError(
            f"{stage}unrolling axis {loop.var.name}, with the unrolled loops inside it, would "
            f"make {amount:,} {unit}, and the limit is {limit:,}. Split the axis and unroll only "
            "the inner part, or unroll fewer axes."
        )
