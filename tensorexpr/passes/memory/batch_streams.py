"""Puts a run of streaming stores after all of its loads.

A load waits for an earlier store whose address has the same low 12 bits, and a streaming store
takes long to finish. Arrays often lie a whole number of pages apart, or nearly, and alternating
between them was measured to take almost three times as long.
"""

from __future__ import annotations

from ...ir.stmt import Block, Let, Prefetch, Stmt, Store, block, own_symbols, transform
from ..analysis.accesses import is_pure
from ..bindings import bind

_MAX_HELD = 8
"""Each waiting store holds a register."""


def batch_streams(body: Stmt) -> Stmt:
    return transform(body, _batch)


def _batch(statement: Stmt) -> Stmt:
    if not isinstance(statement, Block) or sum(map(_may_wait, statement.body)) < 2:
        return statement
    result: list[Stmt] = []
    waiting: list[Store] = []
    for inner in statement.body:
        if len(waiting) == _MAX_HELD or not _may_overtake(inner, waiting):
            result += waiting
            waiting = []
        if isinstance(inner, Store) and _may_wait(inner):
            value = bind(f"{inner.buffer.name}.value", inner.value, result)
            waiting.append(Store(inner.buffer, inner.indices, value, None, True))
        else:
            result.append(inner)
    return block([*result, *waiting])


def _may_wait(statement: Stmt) -> bool:
    if not (isinstance(statement, Store) and statement.streaming and statement.mask is None):
        return False
    return statement.value.lanes > 1 and is_pure(*statement.indices)


def _may_overtake(statement: Stmt, waiting: list[Store]) -> bool:
    if not isinstance(statement, Store | Let | Prefetch):
        return False
    touched = own_symbols(statement)
    if isinstance(statement, Store) and not _may_wait(statement):
        touched |= {statement.buffer}
    return all(store.buffer not in touched for store in waiting)
