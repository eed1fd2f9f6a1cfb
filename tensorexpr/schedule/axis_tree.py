"""A stage's relations composed: extents flow from the root axes down, values from the leaves up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..ir.expr import Expr
from ..tensor.axis import IterVar
from .relations import Fuse, Relation


@dataclass(frozen=True, eq=False)
class AxisTree:
    """The extent and the value of each axis, from the roots' extents and the leaves' values."""

    relations: Sequence[Relation]
    extents: Mapping[IterVar, Expr]
    values: Mapping[IterVar, Expr]
    dtype: str
    counts: Mapping[IterVar, Expr] = field(default_factory=dict)
    starts: Mapping[IterVar, Expr] = field(default_factory=dict)
    """Where a fused axis that covers only part of its parents' box begins."""
    name: Callable[[str, Expr], Expr] = lambda name, value: value
    """May stand a variable in for a value, the same one each time."""
    outer_fuses: frozenset[IterVar] = frozenset()
    """The fused axes whose parents get such variables, as if they were still loops."""

    @cached_property
    def made_by(self) -> dict[IterVar, Relation]:
        return {child: relation for relation in self.relations for child in relation.children}

    @cached_property
    def used_by(self) -> dict[IterVar, Relation]:
        return {parent: relation for relation in self.relations for parent in relation.parents}

    @cached_property
    def _extents(self) -> dict[IterVar, Expr]:
        return dict(self.extents)

    @cached_property
    def _values(self) -> dict[IterVar, Expr]:
        return dict(self.values)

    def extent(self, axis: IterVar) -> Expr:
        """A bound on how many values the axis takes, the same in every iteration."""
        if axis not in self._extents:
            self._extents[axis] = self.made_by[axis].child_extent(axis, self)
        return self._extents[axis]

    def count(self, axis: IterVar) -> Expr:
        """How many values the axis takes in this iteration of the loops outside it."""
        if axis in self.counts:
            return self.counts[axis]
        relation = self.made_by.get(axis)
        return relation.child_count(axis, self) if relation else self.extent(axis)

    def value(self, axis: IterVar) -> Expr:
        if axis not in self._values:
            self._values[axis] = self.used_by[axis].parent_value(axis, self)
        return self._values[axis]

    def leaf_value(self, axis: IterVar, roots: Mapping[IterVar, Expr]) -> Expr:
        """The inverse of `value`: where on `axis` the point `roots` lies."""
        if axis in roots:
            return roots[axis]
        return self.made_by[axis].child_value(axis, self, lambda up: self.leaf_value(up, roots))

    def digits(self, axis: IterVar) -> list[IterVar]:
        """The axes that a run of fuses made into `axis`, the outermost first."""
        relation = self.made_by.get(axis)
        if not isinstance(relation, Fuse):
            return [axis]
        return [
            digit
            for parent in relation.parents
            for digit in ([parent] if parent in self.starts else self.digits(parent))
        ]


def ancestors(axes: Sequence[IterVar], relations: Sequence[Relation]) -> set[IterVar]:
    """`axes` and all that they derive from."""
    found = set(axes)
    for relation in reversed(relations):
        if not found.isdisjoint(relation.children):
            found.update(relation.parents)
    return found


def descendants(axes: Sequence[IterVar], relations: Sequence[Relation]) -> set[IterVar]:
    """`axes` and all that derives from them."""
    found = set(axes)
    for relation in relations:
        if not found.isdisjoint(relation.parents):
            found.update(relation.children)
    return found


def connected(axes: Iterable[IterVar], relations: Sequence[Relation]) -> set[IterVar]:
    """`axes`, and all that relations tie to them, in either direction."""
    found = set(axes)
    while found < (wider := descendants(list(ancestors(list(found), relations)), relations)):
        found = wider
    return found
