"""Joins the lanes that strided vectors store one by one, where they fill each other's gaps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...ir.arith.polynomial import split_constant
from ...ir.expr import Expr, Var
from ...ir.memory import Buffer
from ...ir.node import EFFECT
from ...ir.stmt import Block, Let, Stmt, Store, block, own_symbols, specialize, transform
from ...ir.vector import Lane
from ..analysis.accesses import is_pure
from .shuffles import Pick, rearrange

_MAX_SOURCES = 4


def interleave_stores(body: Stmt) -> Stmt:
    def change(each: Stmt) -> Stmt:
        return block(_joined(list(_flattened(each.body)))) if isinstance(each, Block) else each

    return transform(body, change, only={Lane})


def _flattened(statements: Sequence[Stmt]) -> Iterator[Stmt]:
    """Each scattered vector is named in a block of its own, and unrolled copies share the name."""
    for statement in statements:
        match statement:
            case Block((Let(var, value), *stores)) if stores and all(map(_pick, stores)):
                own = Var(var.name, var.dtype, var.lanes)
                yield Let(own, value)
                yield from (specialize(store, {var: own}) for store in stores)
            case _:
                yield statement


def _pick(statement: Stmt) -> Pick | None:
    match statement:
        case Store(_, (offset,), Lane(Var() as vector, position)) if is_pure(offset):
            return vector, position
    return None


def _joined(statements: Sequence[Stmt]) -> Iterator[Stmt]:
    """Stores to one row wait, past the Lets that do not look at it, until something else comes."""
    waiting: dict[int, Store] = {}
    row: tuple[Buffer, Expr] | None = None
    for statement in statements:
        if isinstance(statement, Store) and _pick(statement):
            base, at = split_constant(statement.indices[0])
            if row is None or row[0] is not statement.buffer or row[1] is not base:
                yield from _flushed(waiting)
            row, waiting[at] = (statement.buffer, base), statement
            continue
        is_blind = row and own_symbols(statement).isdisjoint((row[0], EFFECT))
        if not (isinstance(statement, Let) and is_blind):
            yield from _flushed(waiting)
        yield statement
    yield from _flushed(waiting)


def _flushed(waiting: dict[int, Store]) -> Iterator[Stmt]:
    for at in sorted(waiting):
        if (first := waiting.get(at)) is None:
            continue
        run = range(at, at + first.value.operands[0].lanes)
        picks = [_pick(waiting[each]) if each in waiting else None for each in run]
        if all(picks) and len({pick[0] for pick in picks if pick}) <= _MAX_SOURCES:
            first = replace(first, value=rearrange(picks))
        for each in run[: first.value.lanes]:
            del waiting[each]
        yield first
