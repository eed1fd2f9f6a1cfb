"""How a stage's axes derive from one another. Each kind of relation says so once, here.

Every axis counts from 0.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..ir.arith.polynomial import ceil_div, difference, normalize
from ..ir.expr import Const, Expr, maximum, minimum, select
from ..tensor.axis import IterVar

if TYPE_CHECKING:
    from .axis_tree import AxisTree


@dataclass(frozen=True, eq=False)
class Span:
    """The consecutive values that an axis takes while some of the stage's loops stand still."""

    first: Expr
    last: Expr
    length: Expr
    """At least `last - first + 1`, and the same in every iteration."""
    whole: bool = False

    @property
    def is_point(self) -> bool:
        return self.first is self.last


def point(value: Expr) -> Span:
    return Span(value, value, Const(1, value.dtype))


def whole(extent: Expr) -> Span:
    return Span(Const(0, extent.dtype), normalize(extent - 1), extent, whole=True)


Spans = Callable[[IterVar], "Span | None"]
Values = Callable[[IterVar], Expr]


class Relation(ABC):
    @property
    @abstractmethod
    def parents(self) -> tuple[IterVar, ...]: ...

    @property
    @abstractmethod
    def children(self) -> tuple[IterVar, ...]: ...

    @abstractmethod
    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr: ...

    @abstractmethod
    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr: ...

    @abstractmethod
    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr: ...

    @abstractmethod
    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        """None if the parent's values are not consecutive, or are tied to another parent's."""

    def child_count(self, child: IterVar, tree: AxisTree) -> Expr:
        return tree.extent(child)

    def heir(self, parent: IterVar) -> IterVar | None:
        """The child that takes the place of `parent`, and still answers to its name."""
        return None

    def conditions(self, tree: AxisTree) -> Iterator[Expr]:
        """What tells real iterations from a tail's, once the children are in their extents."""
        return iter(())

    @property
    def sizes(self) -> tuple[Expr, ...]:
        """The numbers that the user gave, each of which must be positive."""
        return ()

    def with_sizes(self, convert: Callable[[Expr], Expr]) -> Relation:
        return self

    def with_axis(self, old: IterVar, new: IterVar) -> Relation:
        changes: dict[str, Any] = {name: new for name, each in vars(self).items() if each is old}
        return replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class _Cut(Relation):
    """One axis as an outer and an inner piece."""

    parent: IterVar
    outer: IterVar
    inner: IterVar

    @property
    def parents(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def children(self) -> tuple[IterVar, ...]:
        return (self.outer, self.inner)


@dataclass(frozen=True, eq=False)
class Split(_Cut):
    """parent = outer * (the extent of inner) + inner. One of `factor` and `nparts` is given."""

    factor: Expr | None
    nparts: Expr | None
    disable_predication: bool = False

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return tuple(size for size in (self.factor, self.nparts) if size is not None)

    def with_sizes(self, convert: Callable[[Expr], Expr]) -> Relation:
        if self.factor is None:
            return replace(self, nparts=convert(self.sizes[0]))
        return replace(self, factor=convert(self.factor))

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        total, (given,) = tree.extent(self.parent), self.sizes
        if (child is self.inner) == (self.factor is None):
            return ceil_div(total, given)
        is_larger = isinstance(total, Const) and (difference(given, total) or 0) > 0
        return total if is_larger else given

    def child_count(self, child: IterVar, tree: AxisTree) -> Expr:
        total, step = tree.count(self.parent), tree.extent(self.inner)
        if child is self.outer:
            return ceil_div(total, step)
        return normalize(maximum(minimum(step, total - tree.value(self.outer) * step), 0))

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        return normalize(tree.value(self.outer) * tree.extent(self.inner) + tree.value(self.inner))

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        value, step = values(self.parent), tree.extent(self.inner)
        return value // step if child is self.outer else value % step

    def divides(self, tree: AxisTree) -> bool:
        covered = normalize(tree.extent(self.outer) * tree.extent(self.inner))
        return difference(covered, tree.extent(self.parent)) == 0

    def conditions(self, tree: AxisTree) -> Iterator[Expr]:
        if not self.divides(tree):
            yield tree.value(self.parent) < tree.extent(self.parent)

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        outer, inner = spans(self.outer), spans(self.inner)
        if outer is None or inner is None or not (outer.is_point or inner.whole):
            return None
        if outer.whole and inner.whole:
            return whole(tree.extent(parent))
        step = tree.extent(self.inner)
        first = normalize(outer.first * step + inner.first)
        last = normalize(outer.last * step + inner.last)
        if first is not last and not self.divides(tree):
            last = normalize(minimum(last, tree.extent(parent) - 1))
        return Span(first, last, normalize(outer.length * inner.length))


@dataclass(frozen=True, eq=False)
class BalancedSplit(_Cut):
    """Cuts what the parent covers in each iteration into `nparts` pieces, the larger ones first.

    The pieces differ in size by at most 1.
    """

    nparts: Expr

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return (self.nparts,)

    def with_sizes(self, convert: Callable[[Expr], Expr]) -> Relation:
        return replace(self, nparts=convert(self.nparts))

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        if child is self.outer:
            return self.nparts
        return ceil_div(tree.extent(self.parent), self.nparts)

    def _start(self, part: Expr, tree: AxisTree) -> Expr:
        total = tree.count(self.parent)
        return normalize(part * (total // self.nparts) + minimum(part, total % self.nparts))

    def _first(self, tree: AxisTree) -> Expr:
        return tree.name(f"{self.inner.name}.first", self._start(tree.value(self.outer), tree))

    def child_count(self, child: IterVar, tree: AxisTree) -> Expr:
        if child is self.outer:
            return self.nparts
        count = (tree.count(self.parent) - tree.value(self.outer) + self.nparts - 1) // self.nparts
        return tree.name(f"{self.inner.name}.count", normalize(count))

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        return normalize(self._first(tree) + tree.value(self.inner))

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        value, total = values(self.parent), tree.extent(self.parent)
        small, larger = total // self.nparts, total % self.nparts
        in_larger = value < larger * (small + 1)
        part = select(in_larger, value // (small + 1), (value - larger) // small)
        return part if child is self.outer else value - self._start(part, tree)

    def conditions(self, tree: AxisTree) -> Iterator[Expr]:
        yield tree.value(self.inner) < tree.count(self.inner)

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        outer, inner = spans(self.outer), spans(self.inner)
        if outer is None or inner is None:
            return None
        if outer.whole and inner.whole:
            return whole(tree.extent(parent))
        if not outer.is_point:
            return None
        first = self._first(tree)
        if inner.is_point and not inner.whole:  # a part of at most one element may have none
            return point(normalize(first + inner.first))
        last = first + minimum(inner.last, tree.count(self.inner) - 1)
        return Span(normalize(first + inner.first), normalize(last), inner.length)


@dataclass(frozen=True, eq=False)
class Fuse(Relation):
    """fused = outer * (the extent of inner) + inner, less the start of a narrowed range."""

    outer: IterVar
    inner: IterVar
    fused: IterVar

    @property
    def parents(self) -> tuple[IterVar, ...]:
        return (self.outer, self.inner)

    @property
    def children(self) -> tuple[IterVar, ...]:
        return (self.fused,)

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        return normalize(tree.extent(self.outer) * tree.extent(self.inner))

    def _digit(self, parent: IterVar, position: Expr, tree: AxisTree) -> Expr:
        row = tree.extent(self.inner)
        return normalize(position // row if parent is self.outer else position % row)

    def _named_digit(self, parent: IterVar, position: Expr, tree: AxisTree) -> Expr:
        digit = self._digit(parent, position, tree)
        return tree.name(parent.name, digit) if self.fused in tree.outer_fuses else digit

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        position = tree.value(self.fused) + tree.starts.get(self.fused, 0)
        return self._named_digit(parent, position, tree)

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        return values(self.outer) * tree.extent(self.inner) + values(self.inner)

    def conditions(self, tree: AxisTree) -> Iterator[Expr]:
        # Two negative extents would multiply to a positive one.
        yield from (tree.extent(parent) > 0 for parent in self.parents)
        if self.fused in tree.starts:
            yield tree.value(self.fused) < tree.count(self.fused)

    def positions(self, tree: AxisTree, spans: Spans) -> Span | None:
        """The span of outer * (the extent of inner) + inner."""
        span = spans(self.fused)
        if span is None or span.whole or self.fused not in tree.starts:
            return span
        start = tree.starts[self.fused]
        last = span.last if span.is_point else minimum(span.last, tree.count(self.fused) - 1)
        return Span(normalize(start + span.first), normalize(start + last), span.length)

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        span, row = self.positions(tree, spans), tree.extent(self.inner)
        if span is None:
            return None
        if span.whole:
            return whole(tree.extent(parent))
        if span.is_point:
            return point(self._named_digit(parent, span.first, tree))
        first = self._digit(parent, span.first, tree)
        if _is_multiple(span.first, row) and _is_multiple(span.last + 1, row):
            if parent is self.inner:
                return whole(row)
            return Span(first, self._digit(parent, span.last, tree), ceil_div(span.length, row))
        if _is_multiple(row, span.length) and _is_multiple(span.first, span.length):
            if parent is self.outer:
                return point(first)
            return Span(first, normalize(first + span.last - span.first), span.length)
        return None


def _is_multiple(value: Expr, divisor: Expr) -> bool:
    remainder = normalize(value % divisor)
    return isinstance(divisor, Const) and isinstance(remainder, Const) and remainder.value == 0


@dataclass(frozen=True, eq=False)
class Reverse(Relation):
    """parent = its extent - 1 - child."""

    parent: IterVar
    child: IterVar

    @property
    def parents(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def children(self) -> tuple[IterVar, ...]:
        return (self.child,)

    def heir(self, parent: IterVar) -> IterVar:
        return self.child

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        return tree.extent(self.parent)

    def _mirrored(self, value: Expr, tree: AxisTree) -> Expr:
        return normalize(tree.extent(self.parent) - 1 - value)

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        return self._mirrored(tree.value(self.child), tree)

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        return self._mirrored(values(self.parent), tree)

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        span = spans(self.child)
        if span is None or span.whole:
            return span
        return Span(self._mirrored(span.last, tree), self._mirrored(span.first, tree), span.length)


@dataclass(frozen=True, eq=False)
class Skew(Relation):
    """along = outer, and skewed = inner + factor * outer, less the least that this can be."""

    outer: IterVar
    inner: IterVar
    along: IterVar
    skewed: IterVar
    factor: int

    @property
    def parents(self) -> tuple[IterVar, ...]:
        return (self.outer, self.inner)

    @property
    def children(self) -> tuple[IterVar, ...]:
        return (self.along, self.skewed)

    def heir(self, parent: IterVar) -> IterVar:
        return self.along if parent is self.outer else self.skewed

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        rows = tree.extent(self.outer)
        if child is self.along:
            return rows
        return normalize(tree.extent(self.inner) + (rows - 1) * abs(self.factor))

    def _shift(self, row: Expr, tree: AxisTree) -> Expr:
        return (row if self.factor >= 0 else tree.extent(self.outer) - 1 - row) * abs(self.factor)

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        row = tree.value(self.along)
        if parent is self.outer:
            return row
        return normalize(tree.value(self.skewed) - self._shift(row, tree))

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        row = values(self.outer)
        return row if child is self.along else values(self.inner) + self._shift(row, tree)

    def conditions(self, tree: AxisTree) -> Iterator[Expr]:
        yield tree.value(self.inner) >= 0
        yield tree.value(self.inner) < tree.extent(self.inner)

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        rows, skewed = spans(self.along), spans(self.skewed)
        if rows is None or skewed is None or not (rows.is_point or skewed.whole):
            return None
        if parent is self.outer or skewed.whole:
            return rows if parent is self.outer else whole(tree.extent(parent))
        shift = self._shift(rows.first, tree)
        first, last = normalize(skewed.first - shift), normalize(skewed.last - shift)
        if skewed.is_point:
            return point(first)
        last = minimum(last, tree.extent(parent) - 1)
        return Span(normalize(maximum(first, 0)), normalize(last), skewed.length)


@dataclass(frozen=True, eq=False)
class Singleton(Relation):
    """An extra loop of one iteration."""

    iter: IterVar

    @property
    def parents(self) -> tuple[IterVar, ...]:
        return ()

    @property
    def children(self) -> tuple[IterVar, ...]:
        return (self.iter,)

    def child_extent(self, child: IterVar, tree: AxisTree) -> Expr:
        return Const(1, tree.dtype)

    def child_value(self, child: IterVar, tree: AxisTree, values: Values) -> Expr:
        return Const(0, tree.dtype)

    def parent_value(self, parent: IterVar, tree: AxisTree) -> Expr:
        raise AssertionError("a singleton has no parent")

    def parent_span(self, parent: IterVar, tree: AxisTree, spans: Spans) -> Span | None:
        raise AssertionError("a singleton has no parent")
