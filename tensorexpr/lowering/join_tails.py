"""Lets the masked vectors of one tail share a test, rather than branch around each."""

from __future__ import annotations

from dataclasses import replace

from ..ir.expr import Const, Expr, chain, index
from ..ir.inequalities import slack, slacks
from ..ir.memory import Load
from ..ir.polynomial import difference, tidy
from ..ir.stmt import NOTHING, Block, If, Stmt, Store, block, statements_of, transform
from ..ir.vector import FirstLanes, VectorLoad
from .accesses import certain_nodes, is_arithmetic, own_nodes


def join_tails(body: Stmt) -> Stmt:
    """A vector with no lane on does nothing, so it needs a test only for its scalar loads.

    If the vector before it has made the same ones, it can run under that one's test.
    """
    return transform(body, _join)


def _join(statement: Stmt) -> Stmt:
    if not isinstance(statement, Block):
        return statement
    joined: list[Stmt] = []
    for inner in statement.body:
        last = joined[-1] if joined else None
        if isinstance(last, If) and isinstance(inner, If) and _may_follow(last, inner):
            joined[-1] = replace(last, body=block([last.body, inner.body]))
        else:
            joined.append(inner)
    return block(joined)


def _may_follow(first: If, second: If) -> bool:
    store, earlier = second.body, statements_of(first.body)
    if first.otherwise is not NOTHING or second.otherwise is not NOTHING:
        return False
    if not (isinstance(store, Store) and all(isinstance(each, Store) for each in earlier)):
        return False
    if not (_is_off_unless(second.condition, store.mask) and _implies(second, first)):
        return False
    made = {node for each in earlier for node in certain_nodes(each)}

    def is_harmless(node: Expr) -> bool:
        if isinstance(node, VectorLoad) and _is_off_unless(second.condition, node.mask):
            return True
        if isinstance(node, Load | VectorLoad):
            return node in made and is_arithmetic(*node.operands)
        return not node.impure

    return all(map(is_harmless, own_nodes(store)))


def _is_off_unless(condition: Expr, mask: Expr | None) -> bool:
    terms = () if mask is None else chain("&", mask)
    counts = (term.count for term in terms if isinstance(term, FirstLanes))
    return any(tidy(index(0) < count) is condition for count in counts)


def _implies(branch: If, other: If) -> bool:
    given, wanted = slack(branch.condition), slack(other.condition)
    if given is None or wanted is None or not is_arithmetic(given, wanted):
        return False
    return all(
        (isinstance(gap, Const) and gap.value >= 0)
        or any((d := difference(gap, known)) is not None and d >= 0 for known in slacks(given))
        for gap in slacks(wanted)
    )
