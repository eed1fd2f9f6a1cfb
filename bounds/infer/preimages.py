"""The points of a loop nest that read a given element: an access, inverted.

An axis that an equation gives by itself, or as a digit, is solved by algebra, which copes with
symbolic strides too. isl decides of each other axis whether the element determines it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeAlias

import islpy as isl

from ...ir.arith.inequalities import in_ranges
from ...ir.arith.intervals import SymbolicInterval, SymbolicIntervals
from ...ir.arith.polynomial import difference, from_terms, linear_in, normalize, terms
from ...ir.expr import FALSE, TRUE, Binary, Const, Expr, Var, all_of, index, mentions
from ...ir.node import substitute
from ..sets.expressions import affine_expr, condition_expr, extreme, piecewise_expr, stated_bounds
from ..sets.operations import (
    Set,
    TooHard,
    divisions,
    gist,
    hull_of,
    lattice,
    pieces_of,
    simple_hull,
    simplified,
)
from ..sets.space import Space

Ranges: TypeAlias = Mapping[Expr, tuple[Expr, Expr]]
"""The [start, stop) of some variables."""

_MAX_CASES = 27
"""As many as a clamp in three dimensions has."""
_MAX_SUPPORT_PIECES = 6
_LONGEST_WINDOW = 64
"""A shorter range is a constant one with a condition, which can be unrolled."""


class Preimage(NamedTuple):
    """Some of the points that read an element: those where `condition` holds, in `free`."""

    support: Expr
    """It holds at the elements that have such points."""
    free: Ranges
    condition: Expr
    values: Mapping[Expr, Expr]
    """Each axis, in terms of the element and the free variables."""


def preimages(
    axes: Ranges, conditions: Sequence[Expr], equations: Sequence[Expr], element: Ranges
) -> list[Preimage] | None:
    """Disjoint sets of the points at which `conditions` hold and `equations` are 0.

    `element` has what is known of the element's variables. None if there is no such form.
    """
    problem = _Problem(axes, conditions, equations, element)
    problem.solve_by_algebra()
    space = Space()
    return space.attempt(lambda: _Inversion(space, problem).pieces())


def union(supports: Sequence[Expr], element: Ranges) -> tuple[Expr, bool]:
    """A short condition that holds wherever one of `supports` does, and whether only there."""
    if TRUE in set(supports) or len(set(supports)) == 1:
        return TRUE if TRUE in set(supports) else supports[0], True
    space = Space()
    try:
        with space.budget():
            context = _box(space, element)
            points = simplified(reduce(Set.union, map(space.where, supports)) & context)
            wider = points if not context.is_subset(points) else context
            # Each later stage would have a case for every combination of such strides.
            is_strided = wider.n_basic_set() > 1 and any(divisions(wider))
            wider = _hull(wider) if is_strided else _in_few_pieces(wider)
            return _stated(space, wider, context), (wider & context).is_subset(points)
    except TooHard:
        return TRUE, False


def _box(space: Space, ranges: Ranges) -> Set:
    return space.where(in_ranges(list(ranges), ranges.values()))


def _in_few_pieces(points: Set) -> Set:
    return points if points.n_basic_set() <= _MAX_SUPPORT_PIECES else _hull(points)


def _hull(points: Set) -> Set:
    return hull_of(points.remove_divs())


def _stated(space: Space, points: Set, context: Set) -> Expr:
    if context.is_subset(points):
        return TRUE
    return condition_expr(space, gist(points, context).coalesce())


class _Problem:
    def __init__(
        self, axes: Ranges, conditions: Sequence[Expr], equations: Sequence[Expr], element: Ranges
    ) -> None:
        self.axes = dict(axes)
        self.element = element
        self.conditions, self.equations = list(conditions), list(equations)
        self.values: dict[Expr, Expr] = {}

    def solve_by_algebra(self) -> None:
        for var in list(self.axes):
            if difference(*self.axes[var]) == -1:
                self._assign({var: self.axes[var][0]})
        while any(map(self._solve, range(len(self.equations)))):
            pass

    def _solve(self, at: int) -> bool:
        rest, strides = normalize(self.equations[at]), dict[Expr, Expr]()
        for var in [var for var in self.axes if mentions(rest, var)]:
            assert isinstance(var, Var)
            if (line := linear_in(rest, var)) is None or mentions(line[0], *self.axes):
                return False
            strides[var], rest = line
        values: dict[Expr, Expr] | None = {}
        match list(strides.items()):
            case []:
                self.conditions.append(normalize(rest.equal(0)))
            case [(var, Const(1 | -1 as sign))]:
                value = normalize(rest * -sign)
                self._require(value, *self.axes[var])
                values = {var: value}
            case _:
                values = self._digits(strides, normalize(index(0) - rest))
        if values is None:
            return False
        del self.equations[at]
        self._assign(values)
        return True

    def _digits(self, strides: dict[Expr, Expr], position: Expr) -> dict[Expr, Expr] | None:
        """The axes at a row-major position, if their strides make it one."""
        weight, values = index(1), {}
        while strides:
            var = next((v for v in strides if difference(strides[v], weight) == 0), None)
            if var is None or self.axes[var][0] is not index(0):
                return None
            if mentions(extent := self.axes[var][1], *self.axes, *self.element):
                return None
            del strides[var]
            values[var] = position // weight % extent if strides else position // weight
            weight = normalize(weight * extent)
        self._require(position, index(0), weight)
        return values

    def _require(self, value: Expr, start: Expr, stop: Expr) -> None:
        """Intervals see that a position fits a product of sizes, which isl does not."""

        def ends(var: Expr) -> SymbolicInterval | None:
            found = self.element.get(var)
            return found and (found[0], normalize(found[1] - 1))

        low, high = SymbolicIntervals(ends, self._is_about_extents).of(value)
        for test, a, b in (start <= value, start, low), (value < stop, high, stop - 1):
            if a is None or b is None or (gap := difference(b, a)) is None or gap < 0:
                self.conditions.append(normalize(test))

    def _is_about_extents(self, test: Expr) -> bool:
        """Whether it says that a product of the element's extents is not negative."""
        stops = {stop for start, stop in self.element.values() if start is index(0)}
        match test:
            case Binary("<=", Const(0), size):
                factors = (each for monomial in terms(size) for each in monomial)
                return min(terms(size).values()) > 0 and stops.issuperset(factors)
        return False

    def _assign(self, values: Mapping[Expr, Expr]) -> None:
        def given(expr: Expr) -> Expr:
            return normalize(substitute(expr, values))

        self.axes = {v: (given(a), given(b)) for v, (a, b) in self.axes.items() if v not in values}
        self.conditions = list(map(given, self.conditions))
        self.equations = list(map(given, self.equations))
        self.values |= values


class _Inversion:
    def __init__(self, space: Space, problem: _Problem) -> None:
        self._space, self._problem = space, problem
        self._context = _box(space, problem.element)
        self._unseen: list[Expr] = []
        self._convex, self._others = _box(space, problem.axes) & self._context, space.universe
        for condition in problem.conditions:
            if not self._is_seen(points := space.where(condition)):
                self._unseen.append(condition)
            elif points.n_basic_set() <= 1:
                self._convex &= points
            else:
                self._others &= points

    def _is_seen(self, points: Set) -> bool:
        """Whether isl knows all that an axis does in `points`."""
        opaque = filter(self._space.is_opaque, self._space.terms_of(points))
        return not any(mentions(term, *self._problem.axes) for term in opaque)

    def pieces(self) -> list[Preimage] | None:
        """One for each case of an index that has several, as a clamp does."""
        points = self._convex & self._space.all(each.equal(0) for each in self._problem.equations)
        if not self._is_seen(points):
            return None
        cases = pieces_of(simplified(points).make_disjoint())
        if len(cases) > _MAX_CASES:
            return None
        return [self._invert(case) for case in cases if not (case & self._others).is_empty()]

    def _invert(self, points: Set) -> Preimage:
        """Short axes go first, so that a filter's taps are free and the pixel follows from them."""
        space, axes, exact = self._space, self._problem.axes, points & self._others
        values, found = dict(self._problem.values), dict[Expr, tuple[Expr, Expr, Expr]]()
        pending = sorted(axes, key=lambda var: -(difference(*axes[var]) or -math.inf))
        while pending:
            var = pending.pop(0)
            assert isinstance(var, Var)
            line = simplified(space.without(points, pending))
            if space.along(line, var).is_singleton():
                values[var] = self._only_value(line, var)
            else:
                counter = Var(var.name)
                values[var], start, stop = self._range(line, var, counter)
                found[var] = counter, start, stop
            tie = space.where(var.equal(values[var]))
            points, exact = (space.without(each & tie, [var]) for each in (points, exact))
        counters = [counter for counter, _, _ in found.values()]
        is_nested = any(mentions(end, *counters) for _, *ends in found.values() for end in ends)
        order = found if is_nested else [var for var in axes if var in found]
        free = {found[var][0]: found[var][1:] for var in order}
        # An empty range needs no test, since its sum is 0.
        moving = *self._problem.element, *counters
        sizes = (a < b for a, b in free.values() if not mentions(b - a, *moving))
        reached = _in_few_pieces(simplified(space.without(exact, counters)))
        support = _stated(space, reached, self._context & space.all(map(normalize, sizes)))
        known = self._context & space.where(support) & _box(space, free)
        unseen = (normalize(substitute(each, values)) for each in self._unseen)
        condition = all_of([_stated(space, simplified(exact), known), *unseen])
        return Preimage(support, free, condition, values)

    def _only_value(self, line: Set, var: Var) -> Expr:
        """From equalities alone if they tell it, since bounds would give it cases."""
        space = self._space
        flat = Set.from_basic_set(simple_hull(line).affine_hull())
        with suppress(isl.Error):  # under nested divisions it may take one point for unbounded
            if space.along(flat, var).is_singleton():
                return piecewise_expr(space, space.first(flat, var))
        return piecewise_expr(space, space.first(line, var))

    def _range(self, line: Set, var: Var, counter: Var) -> tuple[Expr, Expr, Expr]:
        """`var` in terms of a counter, which skips what a stride leaves out, and its range."""
        space = self._space
        step, offset = lattice(space.along(line, var))
        residues = {m: scale % step for m, scale in terms(affine_expr(space, offset)).items()}
        origin = normalize(from_terms({m: scale for m, scale in residues.items() if scale}) % step)
        line = space.without(line & space.where(var.equal(origin + counter * step)), [var])
        line = simplified(line)
        hull = simple_hull(space.along(line, counter)).remove_redundancies()
        lows, highs = stated_bounds(space, hull)
        least, most = space.minimum(line, counter), space.maximum(line, counter)
        windows = [] if least is None or most is None else [(most - least, index(least))]
        for low, high in product(lows, highs):
            if (width := space.maximum(line, normalize(high - low))) is not None:
                windows.append((width, low))
        width, first = min(windows, key=lambda window: window[0], default=(_LONGEST_WINDOW, FALSE))
        if width < _LONGEST_WINDOW:
            return normalize(origin + (first + counter) * step), index(0), index(width + 1)
        if not (lows and highs):
            raise TooHard
        start, stop = extreme("max", lows), normalize(extreme("min", highs) + 1)
        return normalize(origin + counter * step), start, stop
