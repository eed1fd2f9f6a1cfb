"""Loop bounds and guards that visit exactly a stage's region, one loop at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir.expr import TRUE, Expr, Var, all_of, index
from ..ir.inequalities import within
from ..ir.polynomial import canonical
from .expressions import condition_expr, extreme, piecewise_expr, stated_bounds
from .space import MAX_PIECES, Set, Space, TooHard, simplified

_LONGEST_GUARDED_HOLE = 8


@dataclass(frozen=True, eq=False)
class Run:
    """`if before: for var in range(start, stop, step): if inside: ...`"""

    before: Expr
    start: Expr
    stop: Expr
    step: int
    inside: Expr
    known: Known


@dataclass(frozen=True, eq=False)
class Known:
    """What the enclosing loops and guards ensure."""

    space: Space
    points: Set

    def assuming(self, conditions: Sequence[Expr]) -> Known:
        return self._and(self.space.all(conditions))

    def _and(self, points: Set) -> Known:
        both = self.points.intersect(points)
        if both.n_basic_set() > MAX_PIECES:
            return Known(self.space, points)
        return Known(self.space, both.coalesce())

    def missing(self, conditions: Sequence[Expr]) -> list[Expr]:
        return [test for test in conditions if not self.space.implies(self.points, test)]

    def guard(self, wanted: Set) -> Expr:
        """The test that remains to be made for `wanted` to hold."""
        try:
            with self.space.budget():
                if self.points.is_subset(wanted):
                    return TRUE
                return condition_expr(self.space, wanted.gist(self.points).coalesce())
        except TooHard:
            return condition_expr(self.space, wanted)

    def runs(self, wanted: Set, var: Var, extent: Expr, copies: int, is_last: bool) -> list[Run]:
        """Loops over `var` that reach all of `wanted`, and nothing else if `is_last`.

        With `copies` of 0 there is one loop, of step 1.
        """
        space = self.space
        try:
            with space.budget():
                both = wanted.intersect(self.points).coalesce()
                return [] if both.is_empty() else self._runs(both, var, extent, copies, is_last)
        except TooHard:
            inside = self.assuming([within(var, index(0), canonical(extent - 1))])
            test = inside.guard(wanted) if is_last else TRUE
            return [Run(TRUE, index(0), extent, 1, test, inside)]

    def _runs(self, wanted: Set, var: Var, extent: Expr, copies: int, is_last: bool) -> list[Run]:
        space = self.space
        visible = space.eliminate(wanted, lambda t: t is not var and var in space.sources(t))
        visible = simplified(visible)
        line = space.along(visible, var)
        hull = Set.from_basic_set(line.simple_hull())
        context = space.along(self.points, var)
        lower, upper = stated_bounds(space, hull.gist(context).simple_hull())
        start = extreme("max", lower or [index(0)])
        stop = extreme("min", [canonical(end + 1) for end in upper] or [extent])
        inside = self.assuming([canonical(start <= var), canonical(var < stop)])
        outside = simplified(space.without(visible, [var]))
        if inside.points.intersect(outside).is_subset(visible):
            before = inside.guard(outside)
            if var not in space.sources(before):
                if not is_last and space.is_invariant(before) and visible.is_equal(wanted):
                    # Sizes at which there is nothing to do: an inner loop will be empty.
                    return [Run(TRUE, start, stop, 1, TRUE, inside)]
                return [inside._and(outside)._run(before, start, stop, 1, wanted)]
        return self._and(outside)._piecewise(self.guard(outside), wanted, visible, var, copies)

    def _piecewise(
        self, before: Expr, wanted: Set, visible: Set, var: Var, copies: int
    ) -> list[Run]:
        space = self.space
        line = space.along(visible, var)
        start = piecewise_expr(space, line.dim_min(0))
        stop = piecewise_expr(space, line.dim_max(0).add_constant_val(1))
        step = line.get_stride(0).to_python() if copies else 1
        # Between its first and its last point, without the cases of either.
        twin = space.twin(var)
        other = space.twinned(visible, [var])
        covered = self.points
        for test in (twin <= var, var <= twin):
            reached = other.intersect(space.all([test, canonical(((var - twin) % step).equal(0))]))
            covered = simplified(covered.intersect(space.without(reached, [twin])))
        holes = covered.subtract(visible)
        if copies > 1 and step == 1 and self._has_long_hole(holes, var):
            past_hole = space.twinned(holes, [var]).intersect(space.where(twin < var))
            later = simplified(visible.intersect(space.without(past_hole, [twin])))
            parts = ((simplified(visible.subtract(later)), 1), (later, copies - 1))
            return [
                replace(run, before=all_of([before, run.before]))
                for part, left in parts
                for run in self._runs(wanted.intersect(part), var, stop, left, True)
            ]
        return [Known(space, covered)._run(before, start, stop, step, wanted)]

    def _has_long_hole(self, holes: Set, var: Var) -> bool:
        if holes.is_empty():
            return False
        pairs = holes.intersect(self.space.twinned(holes, [var]))
        length = self.space.maximum(pairs, canonical(var - self.space.twin(var)))
        return length is None or length > _LONGEST_GUARDED_HOLE

    def _run(self, before: Expr, start: Expr, stop: Expr, step: int, wanted: Set) -> Run:
        inside = self.guard(wanted)
        known = self if inside is TRUE else self._and(wanted)
        return Run(before, start, stop, step, inside, known)
