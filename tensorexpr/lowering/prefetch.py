"""Prefetches that are spread through the loop that does the work."""

from __future__ import annotations

from ..ir import dtypes
from ..ir.expr import Expr, Var, mentions
from ..ir.memory import Buffer, Load
from ..ir.node import rewrite
from ..ir.polynomial import canonical, split_constant, tidy
from ..ir.stmt import Block, Let, Prefetch, Stmt, Store, block, transform, walk
from .accesses import is_arithmetic, own_nodes

_LINE_BYTES = 64


def add_prefetches(body: Stmt, buffer: Buffer, var: Var, offset: Expr) -> Stmt:
    """Has the busiest statement that touches `buffer` ask for what it will need `offset` later.

    Hints that are issued in one burst fill the queue of misses, and stall like loads.
    """
    later: dict[Expr, Expr] = {var: canonical(var + offset)}
    for statement in walk(body):
        if isinstance(statement, Let) and is_arithmetic(statement.value):
            later[statement.var] = rewrite(statement.value, tidy, later)
    stores = [statement for statement in walk(body) if isinstance(statement, Store)]
    hints = {store: _hints(store, buffer, var, later) for store in stores}
    work = {store: len(own_nodes(store)) for store in stores if hints[store]}
    most = max(work.values(), default=0)

    def insert(statement: Stmt) -> Stmt:
        if isinstance(statement, Store) and work.get(statement) == most:
            return block([*hints[statement], statement])
        return statement

    return transform(body, insert)


def _hints(store: Store, buffer: Buffer, var: Var, later: dict[Expr, Expr]) -> list[Stmt]:
    """Of the taps of a stencil, only the one furthest ahead meets new memory."""
    accesses = [node for node in (*own_nodes(store), store) if isinstance(node, Load | Store)]
    leading: dict[tuple[int, ...], tuple[list[int], tuple[Expr, ...]]] = {}
    for access in accesses:
        if access.buffer is buffer and is_arithmetic(*access.indices):
            indices = tuple(rewrite(position, tidy, later) for position in access.indices)
            moving = [mentions(position, var) for position in indices]
            if any(moving):
                parts = [split_constant(position) for position in indices]
                moving[-1] = True
                key = tuple(
                    id(p[0] if m else i) for p, m, i in zip(parts, moving, indices, strict=True)
                )
                offsets = [offset for _, offset in parts]
                if key not in leading or offsets > leading[key][0]:
                    leading[key] = offsets, indices
    return [Prefetch(buffer, indices) for _, indices in leading.values()]


def thin_prefetches(body: Stmt) -> Stmt:
    """Keeps one hint for each cache line in straight-line code. Runs after flattening."""

    def thin(statement: Stmt) -> Stmt:
        if not isinstance(statement, Block):
            return statement
        lines: set[tuple[Buffer, int, int]] = set()
        bases: list[Expr] = []  # keeps the ids in `lines` their own
        kept: list[Stmt] = []
        for inner in statement.body:
            if isinstance(inner, Prefetch):
                base, offset = split_constant(inner.indices[0])
                bases.append(base)
                line = (
                    inner.buffer,
                    id(base),
                    offset * dtypes.itemsize(inner.buffer.dtype) // _LINE_BYTES,
                )
                if line in lines:
                    continue
                lines.add(line)
            kept.append(inner)
        return block(kept)

    return transform(body, thin)
