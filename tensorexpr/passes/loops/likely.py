"""The conditions under which a loop's body would be simpler: full tiles, no padding, no clamps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ir.arith.inequalities import as_constraint, conjuncts, split_constraint
from ...ir.arith.polynomial import constant_stride, normalize, simplify_node, split_constant
from ...ir.dtypes import INDEX
from ...ir.expr import Binary, Const, Expr, Select, Var, chain, index, logical_not, variables
from ...ir.node import postorder, substitute
from ...ir.stmt import NOTHING, For, If, Stmt, Store, expressions, walk
from ..analysis.accesses import defined_variables, is_pure, walk_nested

_LONGEST_WINDOW = 8
"""A serial loop this short, such as over a filter's taps, is left whole."""
_LONGEST_TILE = 64


class Likely(NamedTuple):
    constraint: Expr
    """It holds where this is at least 0."""
    is_tile: bool
    """Whether it gives a loop constant bounds, which matters more than a saved test."""


def likely_conditions(
    body: Stmt, own: set[Expr], is_parameter: Callable[[Var], bool]
) -> list[Likely]:
    """Those that the variables `own` decide, whatever the loops in `body` do. Tiles come first."""
    inner = defined_variables(body)
    strongest: dict[Expr, tuple[int, bool]] = {}
    for statement, around in walk_nested(body):
        loops = [each for each in around if isinstance(each, For)]
        for constraint, is_tile in _likely_in(statement, is_parameter):
            for part in split_constraint(constraint) if is_pure(constraint) else ():
                relaxed = _for_all_iterations(part, loops)
                if relaxed is None:
                    continue
                names = variables(relaxed)
                if inner.isdisjoint(names) and not own.isdisjoint(names):
                    base, offset = split_constant(relaxed)
                    least, was_tile = strongest.get(base, (offset, False))
                    strongest[base] = min(least, offset), was_tile or is_tile
    found = [Likely(normalize(base + least), tile) for base, (least, tile) in strongest.items()]
    return sorted(found, key=lambda each: not each.is_tile)


def _for_all_iterations(constraint: Expr, loops: list[For]) -> Expr | None:
    """The least that `constraint` can be over the short loops among `loops`."""
    for loop in reversed(loops):
        if (ends := _short_range(loop)) is not None:
            if (linear := constant_stride(constraint, loop.var)) is None:
                return None
            constraint = normalize(substitute(constraint, {loop.var: index(ends[linear[0] < 0])}))
    return constraint


def _short_range(loop: For) -> tuple[int, int] | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        is_short = loop.width is not None or loop.stop.value - loop.start.value <= _LONGEST_WINDOW
        return (loop.start.value, loop.stop.value - 1) if is_short else None
    return None if loop.width is None else (0, loop.width - 1)


def _likely_in(statement: Stmt, is_parameter: Callable[[Var], bool]) -> Iterator[Likely]:
    if isinstance(statement, For):
        yield from (Likely(constraint, True) for constraint in _full_trip(statement))
        return
    if isinstance(statement, If) and statement.otherwise is NOTHING:
        yield from (Likely(constraint, False) for constraint in _constraints(statement.condition))
    if isinstance(statement, Store):
        for node in postorder(expressions(statement)):
            yield from (Likely(constraint, False) for constraint in _interior(node, is_parameter))


def _full_trip(loop: For) -> Iterator[Expr]:
    lowest = [end.value for end in chain("max", loop.start) if isinstance(end, Const)]
    highest = [end.value for end in chain("min", loop.stop) if isinstance(end, Const)]
    if loop.width is not None:
        lowest, highest = [*lowest, 0], [*highest, loop.width]
    elif min(highest, default=0) > _LONGEST_TILE and any(
        isinstance(s, For) for s in walk(loop.body)
    ):
        return
    if lowest:
        yield normalize(max(lowest) - loop.start)
    if highest:
        yield normalize(loop.stop - min(highest))


def _interior(node: Expr, is_parameter: Callable[[Var], bool]) -> Iterator[Expr]:
    match node:
        case Select(condition, a, b):
            # The branch with more to do is the interior; the other is a border value.
            weights = [_weight(side) for side in (a, b)]
            yield from _constraints(
                condition if weights[0] >= weights[1] else simplify_node(logical_not(condition))
            )
        case Binary("min" | "max" as op, a, b) if a.dtype == INDEX:
            is_limit = [all(map(is_parameter, variables(side))) for side in (a, b)]
            if is_limit[0] != is_limit[1]:
                free, limit = (a, b) if is_limit[1] else (b, a)
                yield normalize(limit - free if op == "min" else free - limit)


def _weight(value: Expr) -> tuple[bool, int]:
    return not is_pure(value), len(postorder([value]))


def _constraints(condition: Expr) -> Iterator[Expr]:
    return (
        constraint
        for term in conjuncts(condition)
        if (constraint := as_constraint(term)) is not None
    )
