"""Loop partitioning: the interior of a loop gets a body without tails, padding or clamps.

A serial loop is cut into a prologue, a steady part and an epilogue. Where that cannot be done,
as in a parallel loop, each iteration picks its version of the body.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from ..bounds.facts import Facts
from ..ir.dtypes import INDEX
from ..ir.expr import Expr, Var, all_of, index, logical_not, maximum, mentions, minimum
from ..ir.inequalities import nonnegative
from ..ir.polynomial import canonical, ceil_div, constant_stride, tidy
from ..ir.stmt import (
    Block,
    For,
    Let,
    Stmt,
    block,
    children,
    statements_of,
    transform,
    walk,
    when,
)
from .accesses import own_nodes
from .simplify import map_with_facts, simplify
from .wishes import Wish, wishes

_GROWTH = 40_000
"""How many expression nodes the copies may add, counted as unrolled."""
_COPIES = 8
"""How many copies may be made, beyond two for each loop."""
_EDGE_DEPTH = 2
"""An edge of an edge of an edge runs too rarely to be worth its code."""
_SEPARATE_TAILS = 2


def partition(body: Stmt, facts: Facts, is_given: Callable[[Var], bool]) -> Stmt:
    return _Partitioner(is_given, sum(isinstance(each, For) for each in walk(body))).visit(
        body, facts, 0
    )


def _size(statement: Stmt) -> int:
    copies = statement.width if isinstance(statement, For) and statement.kind == "unrolled" else 1
    return len(own_nodes(statement)) + (copies or 1) * sum(map(_size, children(statement)))


class _Partitioner:
    def __init__(self, is_given: Callable[[Var], bool], loops: int) -> None:
        self._is_given = is_given
        self._budget, self._copies = _GROWTH, _COPIES + 2 * loops

    def _afford(self, body: Stmt, copies: int) -> bool:
        cost = copies * _size(body)
        if cost > self._budget or copies > self._copies:
            return False
        self._budget -= cost
        self._copies -= copies
        return True

    def visit(self, statement: Stmt, facts: Facts, depth: int) -> Stmt:
        """`depth` counts the edges that `statement` stands in."""
        if depth > _EDGE_DEPTH:
            return statement
        if not (isinstance(statement, For) and statement.width is None):
            return map_with_facts(statement, facts, lambda s, f: self.visit(s, f, depth))
        loop, inside = statement, facts.in_loop(statement.var, statement.start, statement.stop)
        names, rest = _leading_names(loop.body)
        wanted = wishes(rest, {loop.var, *(name.var for name in names)}, self._is_given)
        wanted = _grantable(wanted, _with_names(inside, names))
        linear = [
            wish.gap
            for wish in wanted
            if loop.kind == "serial"
            and constant_stride(wish.gap, loop.var)
            and not mentions(wish.gap, *(name.var for name in names))
        ]
        if linear and self._afford(loop.body, min(len(linear), 2)):
            return self._cut(loop, linear, facts, depth)
        body = self._versions(rest, _with_names(inside, names), wanted, depth)
        return replace(loop, body=block([*names, body]))

    def _cut(self, loop: For, gaps: list[Expr], facts: Facts, depth: int) -> Stmt:
        starts, stops = [loop.start], [loop.stop]
        for gap in gaps:
            stride, base = constant_stride(gap, loop.var) or (0, gap)
            if stride > 0:
                starts.append(ceil_div(-base, index(stride)))
            else:
                stops.append(canonical(base // -stride + 1))
        first, end = canonical(reduce(maximum, starts)), canonical(reduce(minimum, stops))
        steady = simplify(
            replace(loop, start=first, stop=end, body=_granted(loop.body, gaps)), facts
        )
        edges = [
            replace(loop, stop=canonical(minimum(first, loop.stop))) if starts[1:] else block([]),
            replace(loop, start=canonical(maximum(first, end))) if stops[1:] else block([]),
        ]
        steady = self._inside(steady, loop.var, facts, depth, is_steady=True)
        prologue, epilogue = (
            self._inside(simplify(edge, facts), loop.var, facts, depth + 1, is_steady=False)
            for edge in edges
        )
        return block([prologue, steady, epilogue])

    def _inside(self, part: Stmt, var: Var, facts: Facts, depth: int, is_steady: bool) -> Stmt:
        """Goes on within one part of a loop, without cutting that loop again."""
        if not (isinstance(part, For) and part.var is var):
            return self.visit(part, facts, depth)
        names, rest = _leading_names(part.body)
        inside = _with_names(facts.in_loop(var, part.start, part.stop), names)
        own: set[Expr] = {var, *(name.var for name in names)}
        wanted = wishes(rest, own, self._is_given) if is_steady else []
        body = self._versions(rest, inside, _grantable(wanted, inside), depth)
        return replace(part, body=block([*names, body]))

    def _versions(self, body: Stmt, facts: Facts, wanted: list[Wish], depth: int) -> Stmt:
        if not wanted or depth > _EDGE_DEPTH or not self._afford(body, 1):
            return self.visit(body, facts, depth)
        # A tail is decided by itself, so that its remainder is a constant in its own version.
        tiles = [wish for wish in wanted if wish.is_tile]
        chosen = wanted[:1] if 0 < len(tiles) <= _SEPARATE_TAILS else wanted
        gaps, left = [wish.gap for wish in chosen], wanted[len(chosen) :]
        condition = all_of(map(nonnegative, gaps))
        held, failed = facts.assuming(condition), facts.assuming(tidy(logical_not(condition)))
        steady = self._versions(
            simplify(_granted(body, gaps), held), held, _grantable(left, held), depth
        )
        left = _grantable([wish for wish in left if wish.is_tile], failed)
        return when(
            condition, steady, self._versions(simplify(body, failed), failed, left, depth + 1)
        )


def _leading_names(body: Stmt) -> tuple[list[Let], Stmt]:
    names: list[Let] = []
    while isinstance(body, Block) and body.body:
        first = body.body[0]
        if not (isinstance(first, Let) and first.var.dtype == INDEX):
            break
        names.append(first)
        body = block(statements_of(body)[1:])
    return names, body


def _with_names(facts: Facts, names: list[Let]) -> Facts:
    for name in names:
        facts = facts.given(name.var, name.value)
    return facts


def _grantable(wanted: list[Wish], facts: Facts) -> list[Wish]:
    """The wishes that neither hold already nor rule out an earlier one."""
    kept, granted = [], facts
    for wish in wanted:
        condition = nonnegative(wish.gap)
        if granted.decide(condition) is None:
            kept.append(wish)
            granted = granted.assuming(condition)
    return kept


def _granted(body: Stmt, gaps: list[Expr]) -> Stmt:
    """Gives full bounds to the loops that wished for just these, however intricate the bound."""
    held = set(gaps)

    def fill(statement: Stmt) -> Stmt:
        if not (isinstance(statement, For) and statement.width is not None):
            return statement
        start = index(0) if canonical(-statement.start) in held else statement.start
        is_full = canonical(statement.stop - statement.width) in held
        return replace(
            statement, start=start, stop=index(statement.width) if is_full else statement.stop
        )

    return transform(body, fill)
