"""The conditions under which a loop's body would be simpler: full tiles, no padding, no clamps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ir.arith.inequalities import as_constraint, conjuncts, split_constraint
from ...ir.arith.intervals import SymbolicInterval, SymbolicIntervals
from ...ir.arith.polynomial import normalize, simplify_node, split_constant
from ...ir.dtypes import INDEX
from ...ir.expr import Binary, Const, Expr, Select, Var, chain, index, logical_not, variables
from ...ir.node import nodes_with, postorder
from ...ir.stmt import NOTHING, For, If, Stmt, Store, children, expressions
from ..analysis.accesses import is_pure, walk_nested

_LONGEST_WINDOW = 8
"""A serial loop this short, such as over a filter's taps, is left whole."""
_LONGEST_TILE = 16
"""gcc writes out no longer loop, so a constant count gains nothing around other loops."""
_DEEPEST_TILE = 4
"""Nor does it around so many serial loops."""


class Likely(NamedTuple):
    constraint: Expr
    """It holds where this is at least 0."""
    is_tile: bool
    """Whether it gives a loop constant bounds, which matters more than a saved test."""


def likely_conditions(
    body: Stmt, own: set[Expr], is_parameter: Callable[[Var], bool]
) -> list[Likely]:
    """Those that the variables `own` decide, whatever the loops in `body` do. Tiles come first."""
    strongest: dict[Expr, tuple[int, bool]] = {}
    for statement, around in walk_nested(body, own):
        for constraint, is_tile in _likely_in(statement, is_parameter):
            if own.isdisjoint(constraint.symbols) or not is_pure(constraint):
                continue
            for part in split_constraint(constraint):
                relaxed = _for_all_iterations(part, around)
                if relaxed is None or own.isdisjoint(relaxed.symbols):
                    continue
                if body.defined.isdisjoint(relaxed.symbols):
                    base, offset = split_constant(relaxed)
                    least, was_tile = strongest.get(base, (offset, False))
                    strongest[base] = min(least, offset), was_tile or is_tile
    found = [Likely(normalize(base + least), tile) for base, (least, tile) in strongest.items()]
    return sorted(found, key=lambda each: not each.is_tile)


def _for_all_iterations(constraint: Expr, around: tuple[For | If, ...]) -> Expr | None:
    """The least that `constraint` can be over the short loops among `around`."""
    ranges: dict[Expr, SymbolicInterval] = {
        loop.var: (index(ends[0]), index(ends[1]))
        for loop in around
        if isinstance(loop, For) and loop.var in constraint.symbols and (ends := _short_range(loop))
    }
    return SymbolicIntervals(ranges.get).of(constraint)[0] if ranges else constraint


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
        for node in nodes_with({Select, "min", "max"}, expressions(statement)):
            yield from (Likely(constraint, False) for constraint in _interior(node, is_parameter))


def _full_trip(loop: For) -> Iterator[Expr]:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return
    lowest = [end.value for end in chain("max", loop.start) if isinstance(end, Const)]
    highest = [end.value for end in chain("min", loop.stop) if isinstance(end, Const)]
    if loop.width is not None:
        lowest, highest = [*lowest, 0], [*highest, loop.width]
    elif min(highest, default=0) > _LONGEST_TILE and For in loop.body.symbols:
        return
    elif _serial_depth(loop) > _DEEPEST_TILE:
        return
    if lowest:
        yield normalize(max(lowest) - loop.start)
    if highest:
        yield normalize(loop.stop - min(highest))


def _serial_depth(statement: Stmt) -> int:
    inner = (_serial_depth(each) for each in children(statement) if "serial" in each.symbols)
    return max(inner, default=0) + (isinstance(statement, For) and statement.kind == "serial")


def _interior(node: Expr, is_parameter: Callable[[Var], bool]) -> Iterator[Expr]:
    match node:
        case Select(condition, a, b):
            # The branch with more to do is the interior; the other is a border value.
            # But of two indices it is the simpler: the other one folds back what lies outside.
            weights = [_weight(side) for side in ((b, a) if _are_indices(a, b) else (a, b))]
            yield from _constraints(
                condition if weights[0] >= weights[1] else simplify_node(logical_not(condition))
            )
        case Binary("min" | "max" as op, a, b) if a.dtype == INDEX:
            is_limit = [all(map(is_parameter, variables(side))) for side in (a, b)]
            if is_limit[0] != is_limit[1]:
                free, limit = (a, b) if is_limit[1] else (b, a)
                yield normalize(limit - free if op == "min" else free - limit)


def _are_indices(*values: Expr) -> bool:
    return all(value.dtype == INDEX and not isinstance(value, Const) for value in values)


def _weight(value: Expr) -> tuple[bool, int]:
    return not is_pure(value), len(postorder([value]))


def _constraints(condition: Expr) -> Iterator[Expr]:
    return (
        constraint
        for term in conjuncts(condition)
        if (constraint := as_constraint(term)) is not None
    )
