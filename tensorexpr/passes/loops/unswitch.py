"""Moves tests of data and loaded indices out of the unrolled loops in which they do not change.

The copies store between their loads, so the C compiler would have to repeat them all.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Const, Expr, ExternCall
from ...ir.memory import Address, Load
from ...ir.stmt import NOTHING, Block, For, If, Let, Stmt, block, stored_buffers, transform


def unswitch(body: Stmt) -> Stmt:
    return transform(body, _hoisted, only={"unrolled"})


def _hoisted(loop: Stmt) -> Stmt:
    match loop:
        case For(_, Const(start), Const(stop), body, "unrolled") if start < stop:
            if not body.symbols.isdisjoint([For, Address, ExternCall]):
                return loop
        case _:
            return loop
    changing = {loop.var, *stored_buffers(body)}

    def is_fixed(value: Expr) -> bool:
        return Load in value.symbols and value.symbols.isdisjoint(changing)

    match body:
        case If(condition, inner, otherwise) if otherwise is NOTHING and is_fixed(condition):
            return If(condition, _hoisted(replace(loop, body=inner)))
        case Block((Let(_, value) as first, *rest)) if is_fixed(value):
            return block([first, _hoisted(replace(loop, body=block(rest)))])
    return loop
