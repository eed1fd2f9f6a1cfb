"""Lets the statements of a straight run take their vectors from loads that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from ...ir.expr import Expr
from ...ir.memory import Address
from ...ir.stmt import (
    Block,
    Stmt,
    Store,
    block,
    children,
    map_children,
    statements_of,
    substitute_in,
)
from ..analysis.accesses import certain_nodes, own_parts
from ..bindings import with_definitions


class Shared(NamedTuple):
    values: dict[Expr, Expr]
    """What takes the place of some loads."""
    lets: list[Stmt]
    """The names in those."""


def share_loads(body: Stmt, kind: type[Expr], plan: Callable[[Sequence[Expr]], Shared]) -> Stmt:
    """`plan` gets the nodes of `kind` that a run is sure to evaluate, and does not overwrite."""

    def visit(statement: Stmt) -> Stmt:
        if kind not in statement.symbols:
            return statement
        result: list[Stmt] = []
        for straight, group in groupby(statements_of(statement), lambda s: not children(s)):
            if straight:
                run = list(group)
                result += _with(run, kind, plan(_settled(run, kind)))
            else:
                result += (
                    visit(s) if isinstance(s, Block) else map_children(s, visit) for s in group
                )
        return block(result)

    return visit(body)


def _settled(run: Sequence[Stmt], kind: type[Expr]) -> list[Expr]:
    written = {statement.buffer for statement in run if isinstance(statement, Store)}
    written |= {n.buffer for s in run for n in own_parts(s, {Address}) if isinstance(n, Address)}
    nodes = (node for each in run if kind in each.symbols for node in certain_nodes(each))
    return [node for node in nodes if isinstance(node, kind) and written.isdisjoint(node.symbols)]


def _with(run: list[Stmt], kind: type[Expr], shared: Shared) -> Sequence[Stmt]:
    if not shared.values:
        return run
    changed = [substitute_in(each, shared.values, {kind}) for each in run]
    return with_definitions(changed, shared.lets)
