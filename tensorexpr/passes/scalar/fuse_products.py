"""Turns each marked product, and the addition that takes it, into a multiply-add."""

from __future__ import annotations

from ...ir.expr import Call, Expr
from ...ir.fma import Fusable, is_addition
from ...ir.stmt import Stmt, rewrite_expressions


def fuse_products(body: Stmt) -> Stmt:
    return rewrite_expressions(body, _fused, only={Fusable})


def _fused(node: Expr) -> Expr:
    if is_addition(node):
        a, b, subtracts = node.a, node.b, node.op == "-"
        if isinstance(b, Fusable):
            return Call(node.dtype, "fma", (-b.a if subtracts else b.a, b.b, a))
        if isinstance(a, Fusable):
            return Call(node.dtype, "fma", (a.a, a.b, -b if subtracts else b))
    return node
