"""Loop bounds and guards that visit exactly a stage's region, one loop at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir.expr import TRUE, Expr, Var, all_of, index
from ..ir.inequalities import in_shape
from ..ir.polynomial import canonical
from .expressions import condition_expr, extreme, piecewise_expr, stated_bounds
from .loop_domains import Level
from .space import MAX_PIECES, Set, Space, TooHard, gist, simple_hull, simplified, stride

_LONGEST_GUARDED_HOLE = 8
_MAX_OPERATIONS = 500_000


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
        return self._and(self.space.all(conditions)) if conditions else self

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
                return condition_expr(self.space, gist(wanted, self.points).coalesce())
        except TooHard:
            return condition_expr(self.space, wanted)

    def runs(self, level: Level, copies: int, is_strict: bool) -> list[Run]:
        """At most `copies` loops that reach the points of `level`.

        With `copies` of 0 there is one loop, of step 1. Unless `is_strict`, they may make
        iterations in which a later loop finds nothing to do.
        """
        try:
            with self.space.budget(_MAX_OPERATIONS):
                both = level.points.intersect(self.points).coalesce()
                if both.is_empty():
                    return []
                return self._runs(replace(level, points=both), copies, is_strict)
        except TooHard:
            inside = self.assuming([in_shape((level.var,), (level.extent,))])
            if is_strict:
                return [inside._run(TRUE, index(0), level.extent, 1, replace(level, facts=[]))]
            return [Run(TRUE, index(0), level.extent, 1, TRUE, inside)]

    def _runs(self, level: Level, copies: int, is_strict: bool) -> list[Run]:
        space, var, wanted = self.space, level.var, level.points
        visible = space.eliminate(wanted, lambda t: t is not var and var in space.sources(t))
        visible = simplified(visible)
        hull = Set.from_basic_set(simple_hull(space.along(visible, var)))
        lower, upper = stated_bounds(space, simple_hull(gist(hull, space.along(self.points, var))))
        start = extreme("max", lower or [index(0)])
        stop = extreme("min", [canonical(end + 1) for end in upper] or [level.extent])
        inside = self.assuming([canonical(start <= var), canonical(var < stop)])
        outside = simplified(space.without(visible, [var]))
        if inside.points.intersect(outside).is_subset(visible):
            before = inside.guard(outside)
            if var not in space.sources(before):
                is_idle = before is not TRUE and not is_strict and space.is_invariant(before)
                if is_idle and visible.is_equal(wanted) and not level.facts:
                    # Sizes at which there is nothing to do: an inner loop will be empty.
                    return [Run(TRUE, start, stop, 1, TRUE, inside)]
                inside = inside if before is TRUE else inside._and(outside)
                return [inside._run(before, start, stop, 1, level)]
        return self._and(outside)._piecewise(self.guard(outside), level, visible, copies)

    def _piecewise(self, before: Expr, level: Level, visible: Set, copies: int) -> list[Run]:
        space, var = self.space, level.var
        step = stride(space.along(visible, var)) if copies else 1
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
                for run in self._runs(replace(level, points=level.points & part), left, True)
            ]
        start = piecewise_expr(space, space.first(visible, var))
        stop = piecewise_expr(space, space.last(visible, var).add_constant_val(1))
        covered = visible if holes.is_empty() else covered
        return [Known(space, covered)._run(before, start, stop, step, level)]

    def _has_long_hole(self, holes: Set, var: Var) -> bool:
        if holes.is_empty():
            return False
        pairs = holes.intersect(self.space.twinned(holes, [var]))
        length = self.space.maximum(pairs, canonical(var - self.space.twin(var)))
        return length is None or length > _LONGEST_GUARDED_HOLE

    def _run(self, before: Expr, start: Expr, stop: Expr, step: int, level: Level) -> Run:
        known = self.assuming(level.facts)
        inside = known.guard(level.points)
        known = known if level.settles is None else known._and(level.settles)
        return Run(
            before, start, stop, step, inside, known if inside is TRUE else known._and(level.points)
        )
