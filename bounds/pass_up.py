"""PassUpDomain: the points of a stage that one iteration of one of its loops computes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir.expr import Expr, index
from ..ir.inequalities import within
from ..ir.node import substitute
from ..ir.polynomial import canonical
from ..schedule.axis_tree import ancestors, descendants
from ..schedule.relations import BalancedSplit, Fuse, Span, Split, point, whole
from ..tensor.axis import IterVar
from .axioms import with_axioms
from .chunks import Chunk, Footprint, Halo
from .region import Region, StageBounds
from .space import Set, Space, TooHard, manageable, simplified


@dataclass(frozen=True, eq=False)
class Iteration:
    region: Region
    conditions: list[Expr]
    """What tells an iteration that has work from a surplus one."""
    facts: list[Expr]
    """What then holds of the terms that isl cannot see into."""
    is_widened: bool
    """Whether isl gave up on it, so that surplus iterations may have points too."""


def pass_up(space: Space, bounds: StageBounds, position: int) -> Iteration:
    """The iteration in which the loops up to the one at `position` stand still."""
    return _PassUp(space, bounds, position).iteration()


class _PassUp:
    """Most axes take consecutive values, and a run of fused ones is a chunk. Only the rest need
    equations in the inner loops' variables, which are not affine if a size is symbolic."""

    def __init__(self, space: Space, bounds: StageBounds, position: int) -> None:
        self._space, self._bounds, self._step = space, bounds, bounds.step
        self._tree, self._origins = bounds.frame.tree, bounds.frame.origins
        self._fixed = set(self._step.leaves[: position + 1])
        self._moving = {self._step.vars[leaf] for leaf in self._step.leaves[position + 1 :]}
        self._spans: dict[IterVar, Span | None] = {}

    def _span(self, axis: IterVar) -> Span | None:
        if axis not in self._spans:
            span: Span | None
            if relation := self._tree.used_by.get(axis):
                span = relation.parent_span(axis, self._tree, self._span)
            elif axis in self._fixed:
                span = point(self._step.vars[axis])
            else:
                span = whole(self._tree.extent(axis))
            is_usable = span is None or span.whole or self._is_fixed(span.first, span.last)
            self._spans[axis] = span if is_usable else None
        return self._spans[axis]

    def _is_fixed(self, *exprs: Expr) -> bool:
        return all(self._moving.isdisjoint(self._space.sources(expr)) for expr in exprs)

    def iteration(self) -> Iteration:
        space, step = self._space, self._step
        conditions, facts = self._conditions(), self._digit_facts()
        hull = dict(self._bounds.region.hull)
        constraints: list[Expr] = []
        loose = []
        for axis, var in step.coordinates.items():
            span, origin = self._span(axis), self._origins[axis]
            if span is None:
                loose.append(axis)
            elif not span.whole:
                hull[var] = canonical(origin + span.first), canonical(origin + span.last)
                constraints.append(within(var, *hull[var]))
        footprint = self._bounds.region.footprint
        for digits, chunk in self._chunks(loose):
            loose = [axis for axis in loose if axis not in set(digits)]
            origins = [self._origins[digit] for digit in digits]
            halos = tuple(map(Halo, (step.coordinates[d] for d in digits), origins, origins))
            footprint = Footprint(chunk, halos)
            ends = (canonical(origins[0] + end[0]) for end in (chunk.first, chunk.last))
            hull[halos[0].var] = next(ends), next(ends)
            conditions.append(canonical(chunk.span.first <= chunk.span.last))
            facts.append(chunk.facts())
            constraints.append(chunk.holds([canonical(var - low) for var, low, _ in halos]))
        points = self._bounds.region.points.intersect(
            space.all([*conditions, *facts, *constraints])
        )
        flaw, is_widened = "", False
        if loose:
            try:
                points, flaw = self._add_loose(points, loose)
            except TooHard:
                flaw, is_widened = "is too intricate to follow", True
            subject = f"the loops of {step.name} visit axis {loose[0].name} in an order that"
            flaw = flaw and f"{subject} {flaw}"
        return Iteration(Region(points, flaw, footprint, hull), conditions, facts, is_widened)

    def _conditions(self) -> list[Expr]:
        tree, step = self._tree, self._step
        ranges = [_in_extent(step.vars[leaf], tree.extent(leaf)) for leaf in step.leaves]
        settled = ancestors(list(self._fixed), step.relations)
        # A loop of one iteration stands still wherever it is.
        single: dict[Expr, Expr] = {
            step.vars[leaf]: index(0)
            for leaf in step.leaves
            if leaf not in self._fixed and tree.extent(leaf) is index(1)
        }
        tests = [
            canonical(substitute(test, single))
            for relation in step.relations
            if not settled.isdisjoint(relation.children)
            for test in relation.conditions(tree)
        ]
        tests += self._tails_at_points()
        return [test for test in (*ranges[: len(self._fixed)], *tests) if self._is_fixed(test)]

    def _tails_at_points(self) -> Iterator[Expr]:
        """A fused axis may stand still though its value mentions inner loops, as (4o + i) // 12."""
        tree = self._tree
        for split in self._step.relations:
            if isinstance(split, BalancedSplit):
                axis, stop = split.inner, tree.count(split.inner)
            elif isinstance(split, Split) and not split.divides(tree):
                axis, stop = split.parent, tree.extent(split.parent)
            else:
                continue
            span = self._span(axis)
            if span and span.is_point and not span.whole and not self._is_fixed(tree.value(axis)):
                yield canonical(span.first < stop)

    def _digit_facts(self) -> list[Expr]:
        """A digit of a fused position that stands still is within its extent."""
        fuses = (each for each in self._step.relations if isinstance(each, Fuse))
        spans = {parent: self._span(parent) for fuse in fuses for parent in fuse.parents}
        return [
            _in_extent(span.first, self._tree.extent(parent))
            for parent, span in spans.items()
            if span is not None and span.is_point and not span.whole
        ]

    def _chunks(self, loose: list[IterVar]) -> list[tuple[list[IterVar], Chunk]]:
        found, left = [], set(loose)
        for relation in reversed(self._step.relations):
            if isinstance(relation, Fuse) and left >= set(
                digits := self._tree.digits(relation.fused)
            ):
                span = relation.positions(self._tree, self._span)
                if span is not None and self._is_fixed(span.first, span.last):
                    left -= set(digits)
                    names, extents = [d.name for d in digits], list(map(self._tree.extent, digits))
                    found.append((digits, Chunk.of(self._space, span, names, extents)))
        return found

    def _add_loose(self, points: Set, loose: list[IterVar]) -> tuple[Set, str]:
        space, step, tree = self._space, self._step, self._tree
        pieces = descendants(loose, step.relations)
        values = {step.coordinates[a]: canonical(self._origins[a] + tree.value(a)) for a in loose}
        relations = (each for each in step.relations if not pieces.isdisjoint(each.children))
        equations = space.all(
            [
                *(var.equal(value) for var, value in values.items()),
                *(_in_extent(step.vars[a], tree.extent(a)) for a in step.leaves if a in pieces),
                *(canonical(test) for each in relations for test in each.conditions(tree)),
            ]
        )
        if not space.hidden.isdisjoint(space.terms_of(equations)):
            raise TooHard
        with space.budget():
            solved = manageable(space.defined(points.intersect(equations)))
            hidden = [t for t in space.terms_of(solved) if not self._is_fixed(t)]
            is_affine = all(t in self._moving or t in space.definitions for t in hidden)
            solved = solved if is_affine else with_axioms(space, solved, {})
            solved = simplified(space.without(solved, self._moving))
            return solved, "" if is_affine else "is not affine"


def _in_extent(value: Expr, extent: Expr) -> Expr:
    return canonical((index(0) <= value) & (value < extent))
