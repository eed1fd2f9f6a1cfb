"""What a statement will cost to compile, for the passes that copy it."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.dtypes import BOOL, INDEX
from ...ir.expr import Binary, Expr, Select, chain
from ...ir.stmt import For, Stmt, children
from .accesses import own_nodes


def copies_of(statement: Stmt) -> int:
    """How often what stands in it will be written out."""
    if isinstance(statement, For) and statement.kind == "unrolled":
        return statement.width or 1
    return 1


def node_count(statement: Stmt, weight: Callable[[Expr], int] = lambda node: 1) -> int:
    """The expression nodes in and under it, counted as unrolled."""
    inner = sum(node_count(child, weight) for child in children(statement))
    return sum(map(weight, own_nodes(statement))) + copies_of(statement) * inner


def intricacy(statement: Stmt) -> int:
    """Its cases and divisions of indices. They take isl and gcc far longer than other nodes."""
    return node_count(statement, _intricacy)


def _intricacy(node: Expr) -> int:
    if isinstance(node, Binary) and node.op == "|" and node.dtype == BOOL:
        return sum(len(chain("&", case)) for case in node.operands) - 1
    is_division = isinstance(node, Binary) and node.op in ("//", "%")
    return node.dtype == INDEX and (is_division or isinstance(node, Select))
