"""What the passes over flattened loops ask about reads, writes and effects."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...ir.expr import Expr
from ...ir.guards import is_lazy
from ...ir.memory import Address, Buffer, Load
from ...ir.node import EFFECT, nodes_with, postorder
from ...ir.stmt import (
    Allocate,
    For,
    If,
    Prefetch,
    Stmt,
    Store,
    children,
    expressions,
    is_vectorized,
    rewrite_expressions,
    transform,
)
from ...ir.vector import Gather, VectorLoad, reach

MEMORY = frozenset({Load, VectorLoad, Address})
_SMALL_BUFFER_BYTES = 1024
_IMPURE = frozenset({Load, VectorLoad, Gather, EFFECT})


class MemoryAccess(NamedTuple):
    """A read or a write of consecutive elements of memory."""

    buffer: Buffer
    offset: Expr
    lanes: int
    mask: Expr | None

    @property
    def reach(self) -> int:
        return reach(self.mask, self.lanes)

    def load(self) -> Expr:
        """The read of these elements. It is interned, so it also serves as the access's key."""
        if self.lanes == 1:
            return Load(self.buffer, (self.offset,))
        return VectorLoad(self.buffer, self.offset, self.lanes, self.mask)


def access_of(item: Expr | Stmt) -> MemoryAccess | None:
    """The memory that one node or statement touches. A register is not memory."""
    if isinstance(item, VectorLoad):
        return MemoryAccess(item.buffer, item.offset, item.lanes, item.mask)
    if not isinstance(item, (Load, Store)) or len(item.indices) != 1:
        return None
    if isinstance(item, Load):
        return MemoryAccess(item.buffer, item.indices[0], 1, None)
    return MemoryAccess(item.buffer, item.indices[0], item.value.lanes, item.mask)


def own_nodes(statement: Stmt) -> list[Expr]:
    return postorder(expressions(statement))


def own_parts(statement: Stmt, only: Collection[object] | None = None) -> list[Expr | Stmt]:
    """The nodes, with one of `only`, that `statement` itself evaluates, and then the statement."""
    roots = expressions(statement)
    return [*(postorder(roots) if only is None else nodes_with(only, roots)), statement]


def certain_nodes(statement: Stmt) -> list[Expr]:
    """The nodes with a load that `statement` itself evaluates whichever way its selects go."""

    def eager(node: Expr) -> list[Expr]:
        return [each for each in node.operands[: 1 if is_lazy(node) else None] if not is_pure(each)]

    return postorder(expressions(statement), operands=eager)


def is_pure(*roots: Expr) -> bool:
    """Whether the expressions read no memory and have no effect, so may move or be repeated."""
    return all(root.symbols.isdisjoint(_IMPURE) for root in roots)


def has_effect(*roots: Expr) -> bool:
    return any(EFFECT in root.symbols for root in roots)


def is_invariant(scope: Stmt, *exprs: Expr) -> bool:
    """Whether the expressions may be evaluated before `scope`, instead of inside it."""
    return is_pure(*exprs) and all(scope.defined.isdisjoint(expr.symbols) for expr in exprs)


def dependents(nodes: Iterable[Expr], sources: Iterable[Expr]) -> set[Expr]:
    """`sources`, and those of `nodes` (given operands first) that are computed from them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def walk_nested(
    body: Stmt, only: Collection[object] | None = None
) -> Iterator[tuple[Stmt, tuple[For | If, ...]]]:
    """In program order, each statement with one of `only`, and the loops and tests around it."""
    stack: list[tuple[Stmt, tuple[For | If, ...]]] = [(body, ())]
    while stack:
        statement, around = stack.pop()
        if only is not None and statement.symbols.isdisjoint(only):
            continue
        yield statement, around
        if isinstance(statement, For | If):
            around = (*around, statement)
        stack.extend((child, around) for child in reversed(children(statement)))


def small_vector_buffers(body: Stmt) -> set[Buffer]:
    """The small buffers that vectorized loops write."""
    depths: dict[Buffer, int] = {}
    found: set[Buffer] = set()
    for statement, around in walk_nested(body):
        if isinstance(statement, Allocate):
            size = statement.buffer.constant_bytes
            if size is not None and size <= _SMALL_BUFFER_BYTES:
                depths[statement.buffer] = len(around)
        elif isinstance(statement, Store) and (depth := depths.get(statement.buffer)) is not None:
            if any(is_vectorized(s) for s in around[depth:]):
                found.add(statement.buffer)
    return found


def replace_buffers(body: Stmt, replacements: Mapping[Buffer, Buffer]) -> Stmt:
    def in_expression(node: Expr) -> Expr:
        if isinstance(node, Load | VectorLoad | Address) and node.buffer in replacements:
            return type(node)(replacements[node.buffer], *node.fields()[1:])
        return node

    def in_statement(statement: Stmt) -> Stmt:
        if isinstance(statement, Allocate | Store | Prefetch) and statement.buffer in replacements:
            return replace(statement, buffer=replacements[statement.buffer])
        return statement

    only = frozenset(replacements)
    return transform(rewrite_expressions(body, in_expression, only=only), in_statement, only)
