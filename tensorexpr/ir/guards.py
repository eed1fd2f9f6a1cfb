"""The condition under which each node of an expression is evaluated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeGuard

from .expr import FALSE, TRUE, Expr, Select, any_of, logical_not
from .node import postorder


def evaluation_guards(roots: Iterable[Expr]) -> dict[Expr, Expr]:
    """For each node under `roots`, operands first, when it is needed.

    A guard is itself lazy: it tests an inner condition only where the outer ones hold.
    """
    roots = list(roots)
    order = postorder(roots)
    reached: dict[Expr, dict[Expr, None]] = defaultdict(
        dict, {root: {TRUE: None} for root in roots}
    )
    guards = dict.fromkeys(order, TRUE)
    outer: dict[Expr, tuple[Expr, Expr]] = {}
    for node in reversed(order):
        guard = guards[node] = _merge(reached[node], outer)
        if is_lazy(node):
            reached[node.condition][guard] = None
            taken, skipped = branch_guards(guard, node)
            outer[taken], outer[skipped] = (guard, skipped), (guard, taken)
            reached[node.true_value][taken] = None
            reached[node.false_value][skipped] = None
        else:
            for operand in node.operands:
                reached[operand][guard] = None
    return guards


def is_lazy(node: Expr) -> TypeGuard[Select]:
    """Whether it evaluates only the branch that it takes. A select of vectors needs both."""
    return isinstance(node, Select) and node.condition.lanes == 1


def branch_guards(guard: Expr, select: Select) -> list[Expr]:
    """Those of the true and of the false value, given the select's own."""
    tests = select.condition, logical_not(select.condition)
    return [test if guard is TRUE else Select(guard, test, FALSE) for test in tests]


def _merge(guards: dict[Expr, None], outer: dict[Expr, tuple[Expr, Expr]]) -> Expr:
    """The disjunction of `guards`. `outer` gives a branch's enclosing guard and its sibling."""

    def enclosing(guard: Expr) -> Iterator[Expr]:
        while guard in outer and guard is not TRUE:
            guard = outer[guard][0]
            yield guard

    if len(guards) == 1:
        return next(iter(guards))
    pending = list(guards)
    while pending:
        guard = pending.pop()
        if guard in outer and outer[guard][1] in guards and outer[guard][0] not in guards:
            guards[outer[guard][0]] = None
            pending.append(outer[guard][0])
    if TRUE in guards:
        return TRUE
    return any_of(g for g in guards if not any(wider in guards for wider in enclosing(g)))
