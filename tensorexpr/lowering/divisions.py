"""Takes the cost out of the divisions that fuse leaves in indices."""

from __future__ import annotations

from dataclasses import replace

from ..bounds.facts import Facts
from ..ir.dtypes import INDEX
from ..ir.expr import Binary, Const, Expr, Var, index, maximum, mentions, minimum
from ..ir.node import postorder
from ..ir.polynomial import canonical, constant_stride
from ..ir.stmt import For, Stmt, all_nodes, map_own_expressions, specialize, walk
from .accesses import defined_variables, is_arithmetic
from .simplify import map_with_facts, simplify

_SHORTEST_ROW = 2


def unfuse(body: Stmt, facts: Facts) -> Stmt:
    """Turns an innermost loop that divides its position into one over rows and one along a row."""
    body = map_with_facts(body, facts, unfuse)
    if not (isinstance(body, For) and body.kind == "serial"):
        return body
    if any(isinstance(inner, For) and inner.kind != "unrolled" for inner in walk(body.body)):
        return body
    return _by_rows(body, facts)


def _by_rows(loop: For, facts: Facts) -> Stmt:
    division = _division_of_position(loop, facts)
    if division is None:
        return loop
    position, length = division.a, division.b
    base = canonical(position - loop.var)
    row, column = Var(f"{loop.var.name}.row"), Var(f"{loop.var.name}.column")
    before = canonical(row * length - base)
    values = {
        Binary("//", position, length): row,
        Binary("%", position, length): column,
        loop.var: canonical(before + column),
    }
    start, stop = maximum(loop.start - before, 0), minimum(loop.stop - before, length)
    along = For(column, canonical(start), canonical(stop), specialize(loop.body, values))
    first, last = (canonical((base + end) // length) for end in (loop.start, loop.stop - 1))
    return simplify(
        replace(loop, var=row, start=first, stop=canonical(last + 1), body=along), facts
    )


def _division_of_position(loop: For, facts: Facts) -> Binary | None:
    inner = defined_variables(loop.body)
    inside = facts.in_loop(loop.var, loop.start, loop.stop)
    for node in all_nodes(loop.body):
        if not (isinstance(node, Binary) and node.op in ("//", "%") and node.dtype == INDEX):
            continue
        if not is_arithmetic(node) or mentions(node, *inner) or mentions(node.b, loop.var):
            continue
        linear = constant_stride(node.a, loop.var)
        is_long = not isinstance(node.b, Const) or node.b.value > _SHORTEST_ROW
        if linear and linear[0] == 1 and is_long and inside.implies(canonical(node.b > 0)):
            return node
    return None


def use_plain_division(body: Stmt, facts: Facts) -> Stmt:
    """Where no operand is negative, rounding down is C's own division."""
    done: dict[Expr, Expr] = {}

    def convert(expr: Expr) -> Expr:
        for node in postorder([expr], done):
            operands = [done[operand] for operand in node.operands]
            done[node] = node.with_operands(operands)
            match node:
                case Binary("//" | "%" as op, a, b) if a.dtype == INDEX and a.lanes == 1:
                    signs = Binary("&", Binary("<=", index(0), a), Binary("<", index(0), b))
                    if facts.implies(signs):
                        done[node] = Binary("truncdiv" if op == "//" else "truncmod", *operands)
        return done[expr]

    return map_own_expressions(map_with_facts(body, facts, use_plain_division), convert)
