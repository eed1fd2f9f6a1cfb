"""Loop bounds and guards that visit exactly a stage's region, one loop at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...ir.arith.inequalities import in_shape
from ...ir.arith.polynomial import normalize
from ...ir.expr import TRUE, Const, Expr, Var, all_of, index
from ..sets.expressions import condition_expr, extreme, piecewise_expr, stated_bounds
from ..sets.operations import (
    MAX_PIECES,
    Set,
    TooHard,
    gist,
    hull_of,
    simple_hull,
    simplified,
    stride,
)
from ..sets.space import Space
from .loop_domains import Level

_LONGEST_GUARDED_HOLE = 8
_MAX_OPERATIONS = 500_000


@dataclass(frozen=True, eq=False)
class LoopPiece:
    """`if before: for var in range(start, stop, step): if inside: ...`"""

    before: Expr
    start: Expr
    stop: Expr
    step: int
    inside: Expr
    context: Context


@dataclass(frozen=True, eq=False)
class Context:
    """What the enclosing loops and guards ensure."""

    space: Space
    points: Set
    operations: int = _MAX_OPERATIONS
    """The budget of a loop. Inside one that was too hard, most are, so it is less there."""

    def assuming(self, conditions: Sequence[Expr]) -> Context:
        return self._and(self.space.all(conditions)) if conditions else self

    def _and(self, points: Set) -> Context:
        both = self.points.intersect(points)
        if both.n_basic_set() > MAX_PIECES:
            return replace(self, points=points)
        return replace(self, points=both.coalesce() if both.n_basic_set() > 1 else both)

    def missing(self, conditions: Sequence[Expr]) -> list[Expr]:
        return [test for test in conditions if not self.space.implies(self.points, test)]

    def guard(self, required: Set) -> Expr:
        """The test that remains to be made for `required` to hold."""
        try:
            with self.space.budget():
                if self.points.is_subset(required):
                    return TRUE
                return condition_expr(self.space, gist(required, self.points).coalesce())
        except TooHard:
            return condition_expr(self.space, required)

    def tile_tests(self, required: Set, levels: Sequence[Level]) -> tuple[Expr, Expr]:
        """That the loops `levels` reach a point of `required`, and that they reach no other."""
        space, counters = self.space, [level.var for level in levels]
        running = space.without(required, counters)
        inside = Context(space, self.points.intersect(running))
        ranges = space.all(in_shape((level.var,), (level.extent,)) for level in levels)
        partial = space.without(inside.points.intersect(ranges).subtract(required), counters)
        return self.guard(running), inside.guard(inside.points.subtract(partial))

    def pieces(self, level: Level, copies: int, is_strict: bool) -> list[LoopPiece]:
        """At most `copies` loops that reach the points of `level`.

        With `copies` of 0 there is one loop, of step 1. Unless `is_strict`, they may make
        iterations in which a later loop finds nothing to do.
        """
        try:
            with self.space.budget(self.operations):
                if isinstance(level.extent, Const) and level.extent.value > 0:
                    inside = self.assuming([in_shape((level.var,), (level.extent,))])
                    if inside.points.is_subset(level.points):  # as for most loops
                        return [inside._piece(TRUE, index(0), level.extent, 1, level, TRUE)]
                both = level.points.intersect(self.points).coalesce()
                if both.is_empty():
                    return []
                return self._pieces(replace(level, points=both), copies, is_strict)
        except TooHard:
            inside = self.assuming([in_shape((level.var,), (level.extent,))])
            inside = replace(inside, operations=_MAX_OPERATIONS // 5)
            if is_strict:
                return [inside._piece(TRUE, index(0), level.extent, 1, replace(level, facts=[]))]
            return [LoopPiece(TRUE, index(0), level.extent, 1, TRUE, inside)]

    def _pieces(self, level: Level, copies: int, is_strict: bool) -> list[LoopPiece]:
        space, var, required = self.space, level.var, level.points
        visible = space.eliminate(required, lambda t: t is not var and var in space.sources(t))
        visible = simplified(visible)
        hull = hull_of(space.along(visible, var))
        lower, upper = stated_bounds(space, simple_hull(gist(hull, space.along(self.points, var))))
        start = extreme("max", lower or [index(0)])
        stop = extreme("min", [normalize(end + 1) for end in upper] or [level.extent])
        inside = self.assuming([normalize(start <= var), normalize(var < stop)])
        outside = simplified(space.without(visible, [var]))
        if inside.points.intersect(outside).is_subset(visible):
            before = inside.guard(outside)
            if var not in space.sources(before):
                is_idle = before is not TRUE and not is_strict and space.is_invariant(before)
                if is_idle and visible.is_equal(required) and not level.facts:
                    # Sizes at which there is nothing to do: an inner loop will be empty.
                    return [LoopPiece(TRUE, start, stop, 1, TRUE, inside)]
                inside = inside if before is TRUE else inside._and(outside)
                return [inside._piece(before, start, stop, 1, level)]
        return self._and(outside)._piecewise(self.guard(outside), level, visible, copies)

    def _piecewise(self, before: Expr, level: Level, visible: Set, copies: int) -> list[LoopPiece]:
        space, var = self.space, level.var
        step = stride(space.along(visible, var)) if copies else 1
        # Between its first and its last point, without the cases of either.
        prime = space.prime(var)
        other = space.primed(visible, [var])
        covered = self.points
        for test in (prime <= var, var <= prime):
            reached = other.intersect(space.all([test, normalize(((var - prime) % step).equal(0))]))
            covered = simplified(covered.intersect(space.without(reached, [prime])))
        holes = covered.subtract(visible)
        if copies > 1 and step == 1 and self._has_long_hole(holes, var):
            past_hole = space.primed(holes, [var]).intersect(space.where(prime < var))
            later = simplified(visible.intersect(space.without(past_hole, [prime])))
            parts = ((simplified(visible.subtract(later)), 1), (later, copies - 1))
            return [
                replace(piece, before=all_of([before, piece.before]))
                for part, left in parts
                for piece in self._pieces(replace(level, points=level.points & part), left, True)
            ]
        start = piecewise_expr(space, space.first(visible, var))
        stop = piecewise_expr(space, space.last(visible, var).add_constant_val(1))
        covered = visible if holes.is_empty() else covered
        return [replace(self, points=covered)._piece(before, start, stop, step, level)]

    def _has_long_hole(self, holes: Set, var: Var) -> bool:
        if holes.is_empty():
            return False
        pairs = holes.intersect(self.space.primed(holes, [var]))
        length = self.space.maximum(pairs, normalize(var - self.space.prime(var)))
        return length is None or length > _LONGEST_GUARDED_HOLE

    def _piece(
        self,
        before: Expr,
        start: Expr,
        stop: Expr,
        step: int,
        level: Level,
        inside: Expr | None = None,
    ) -> LoopPiece:
        context = self.assuming(level.facts)
        inside = context.guard(level.points) if inside is None else inside
        context = context if level.settles is None else context._and(level.settles)
        context = context if inside is TRUE else context._and(level.points)
        return LoopPiece(before, start, stop, step, inside, context)
