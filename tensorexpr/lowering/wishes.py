"""The conditions under which a loop's body would be simpler: full tiles, no padding, no clamps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..ir.dtypes import INDEX
from ..ir.expr import Binary, Const, Expr, Select, Var, chain, index, logical_not, variables
from ..ir.inequalities import conjuncts, slack, slacks
from ..ir.node import postorder, substitute
from ..ir.polynomial import canonical, constant_stride, split_constant, tidy
from ..ir.stmt import NOTHING, For, If, Stmt, Store, expressions, walk
from .accesses import defined_variables, is_arithmetic, walk_nested

_LONGEST_WINDOW = 8
"""A serial loop this short, such as over a filter's taps, is left whole."""
_LONGEST_TILE = 64


class Wish(NamedTuple):
    gap: Expr
    """It is granted where this is at least 0."""
    is_tile: bool
    """Whether it gives a loop constant bounds, which matters more than a saved test."""


def wishes(body: Stmt, own: set[Expr], is_given: Callable[[Var], bool]) -> list[Wish]:
    """Those that the variables `own` decide, whatever the loops in `body` do. Tiles come first."""
    inner = defined_variables(body)
    strongest: dict[Expr, tuple[int, bool]] = {}
    for statement, around in walk_nested(body):
        loops = [each for each in around if isinstance(each, For)]
        for gap, is_tile in _wishes_of(statement, is_given):
            for part in slacks(gap) if is_arithmetic(gap) else ():
                relaxed = _for_all_iterations(part, loops)
                if relaxed is None:
                    continue
                names = variables(relaxed)
                if inner.isdisjoint(names) and not own.isdisjoint(names):
                    base, offset = split_constant(relaxed)
                    least, was_tile = strongest.get(base, (offset, False))
                    strongest[base] = min(least, offset), was_tile or is_tile
    found = [Wish(canonical(base + least), tile) for base, (least, tile) in strongest.items()]
    return sorted(found, key=lambda wish: not wish.is_tile)


def _for_all_iterations(gap: Expr, loops: list[For]) -> Expr | None:
    """The least that `gap` can be over the short loops among `loops`."""
    for loop in reversed(loops):
        if (ends := _short_range(loop)) is not None:
            if (linear := constant_stride(gap, loop.var)) is None:
                return None
            gap = canonical(substitute(gap, {loop.var: index(ends[linear[0] < 0])}))
    return gap


def _short_range(loop: For) -> tuple[int, int] | None:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        is_short = loop.width is not None or loop.stop.value - loop.start.value <= _LONGEST_WINDOW
        return (loop.start.value, loop.stop.value - 1) if is_short else None
    return None if loop.width is None else (0, loop.width - 1)


def _wishes_of(statement: Stmt, is_given: Callable[[Var], bool]) -> Iterator[Wish]:
    if isinstance(statement, For):
        yield from (Wish(gap, True) for gap in _full_trip(statement))
        return
    if isinstance(statement, If) and statement.otherwise is NOTHING:
        yield from (Wish(gap, False) for gap in _gaps(statement.condition))
    if isinstance(statement, Store):
        for node in postorder(expressions(statement)):
            yield from (Wish(gap, False) for gap in _interior(node, is_given))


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
        yield canonical(max(lowest) - loop.start)
    if highest:
        yield canonical(loop.stop - min(highest))


def _interior(node: Expr, is_given: Callable[[Var], bool]) -> Iterator[Expr]:
    match node:
        case Select(condition, a, b):
            # The branch with more to do is the interior; the other is a border value.
            weights = [_weight(side) for side in (a, b)]
            yield from _gaps(
                condition if weights[0] >= weights[1] else tidy(logical_not(condition))
            )
        case Binary("min" | "max" as op, a, b) if a.dtype == INDEX:
            is_limit = [all(map(is_given, variables(side))) for side in (a, b)]
            if is_limit[0] != is_limit[1]:
                free, limit = (a, b) if is_limit[1] else (b, a)
                yield canonical(limit - free if op == "min" else free - limit)


def _weight(value: Expr) -> tuple[bool, int]:
    return not is_arithmetic(value), len(postorder([value]))


def _gaps(condition: Expr) -> Iterator[Expr]:
    return (gap for term in conjuncts(condition) if (gap := slack(term)) is not None)
