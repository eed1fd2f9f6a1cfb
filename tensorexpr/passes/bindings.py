"""Names values with `Let`s, so that they are evaluated once and in time."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.expr import Expr, Var, cast, variables
from ..ir.memory import Load
from ..ir.node import postorder
from ..ir.stmt import Let, Stmt, Store, block, expressions
from .analysis.accesses import has_effect, is_pure


def bind(name: str, value: Expr, lets: list[Stmt]) -> Expr:
    """A new variable that holds `value`, whose definition is appended to `lets`."""
    var = Var(name, value.dtype, value.lanes)
    lets.append(Let(var, value))
    return var


def freeze(name: str, value: Expr, lets: list[Stmt]) -> Expr:
    """As `bind`, but only if evaluating `value` again later could make a difference."""
    return value if is_pure(value) else bind(name, value, lets)


def assign(cells: Sequence[Load], values: Sequence[Expr], streaming: bool = False) -> Stmt:
    """Stores `values`, none of which sees another's new value."""
    lets: list[Stmt] = []
    pairs = list(zip(cells, values, strict=True))
    if len(pairs) > 1:
        pairs = [(cell, freeze(cell.buffer.name, value, lets)) for cell, value in pairs]
    stores = (Store(c.buffer, c.indices, cast(v, c.dtype), None, streaming) for c, v in pairs)
    return block([*lets, *stores])


def with_definitions(statements: Sequence[Stmt], lets: Sequence[Stmt]) -> Sequence[Stmt]:
    """Each of `lets` ahead of the first statement that needs it. Effects keep their order."""
    if not lets or any(has_effect(*expressions(let)) for let in lets):
        return [*lets, *statements]
    pending = {let.var: let for let in lets if isinstance(let, Let)}

    def needs(statement: Stmt) -> list[Stmt]:
        return [pending[var] for var in variables(*expressions(statement)) if var in pending]

    placed: dict[Stmt, None] = {}
    result: list[Stmt] = []
    for statement in statements:
        due = postorder(needs(statement), placed, needs)
        placed |= dict.fromkeys(due)
        result += [*due, statement]
    return result
