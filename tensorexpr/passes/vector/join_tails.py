"""Lets the masked vectors of one tail share a test, rather than branch around each."""

from __future__ import annotations

from dataclasses import replace

from ...ir.arith.inequalities import as_constraint, split_constraint
from ...ir.arith.polynomial import difference, simplify_node
from ...ir.expr import Const, Expr, chain, index
from ...ir.memory import Load
from ...ir.stmt import NOTHING, Block, If, Stmt, Store, block, statements_of, transform
from ...ir.vector import FirstLanes, VectorLoad
from ..analysis.accesses import certain_nodes, is_pure, own_nodes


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
            return node in made and is_pure(*node.operands)
        return not node.impure

    return all(map(is_harmless, own_nodes(store)))


def _is_off_unless(condition: Expr, mask: Expr | None) -> bool:
    terms = () if mask is None else chain("&", mask)
    counts = (term.count for term in terms if isinstance(term, FirstLanes))
    return any(simplify_node(index(0) < count) is condition for count in counts)


def _implies(branch: If, other: If) -> bool:
    given, wanted = as_constraint(branch.condition), as_constraint(other.condition)
    if given is None or wanted is None or not is_pure(given, wanted):
        return False
    return all(
        (isinstance(constraint, Const) and constraint.value >= 0)
        or any(
            (d := difference(constraint, known)) is not None and d >= 0
            for known in split_constraint(given)
        )
        for constraint in split_constraint(wanted)
    )
