"""Which lanes of a vectorized loop are running."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from ...ir.arith.polynomial import simplify_node
from ...ir.expr import (
    FALSE,
    TRUE,
    Const,
    Expr,
    Not,
    all_of,
    chain,
    index,
    logical_not,
    maximum,
    minimum,
    select,
)
from ...ir.vector import Broadcast, FirstLanes, Pack, VectorReduce
from .shuffles import lane_of, power_of_two_from, zero


@dataclass(frozen=True, eq=False)
class Mask:
    """The lanes below `limit` in which all of `terms` hold.

    So that scalar code can test them, they are also kept as the lanes from `start` to `stop`
    in which all of `others` hold.
    """

    lanes: int
    limit: int
    terms: tuple[Expr, ...] = ()
    start: Expr = field(default_factory=lambda: index(0))
    stop: Expr | None = None
    others: tuple[Expr, ...] = ()
    gaps: frozenset[int] = frozenset()
    """Lanes that are known not to run, as every other one under a test of parity."""
    occupied: bool = False
    """Whether some lane is known to be running."""

    @staticmethod
    def between(start: Expr, stop: Expr, width: int) -> Mask:
        """The lanes of a loop that is not empty."""
        lanes = power_of_two_from(width)
        mask = Mask(lanes, width).where(FirstLanes(stop, lanes)).unless(FirstLanes(start, lanes))
        return replace(mask, occupied=True)

    def where(self, condition: Expr) -> Mask:
        """The running lanes in which the vector `condition` holds."""
        return reduce(Mask._and, chain("&", condition), replace(self, occupied=False))

    def unless(self, condition: Expr) -> Mask:
        return self.where(logical_not(condition))

    def _and(self, term: Expr) -> Mask:
        mask = replace(self, terms=(*self.terms, term))
        match term:
            case FirstLanes(Const(count)):
                return replace(self, limit=max(min(self.limit, count), 0))
            case Not(FirstLanes(Const(count))) if count <= 0:
                return self
            case FirstLanes(count):
                stop = count if self.stop is None else simplify_node(minimum(self.stop, count))
                return replace(mask, stop=stop)
            case Not(FirstLanes(count)):
                return replace(mask, start=simplify_node(maximum(self.start, count)))
            case Pack(values) | Not(Pack(values)) if {*values} <= {TRUE, FALSE}:
                off = TRUE if isinstance(term, Not) else FALSE
                return replace(
                    mask, gaps=self.gaps.union(k for k, v in enumerate(values) if v is off)
                )
            case Broadcast(uniform):
                stop = index(self.limit) if self.stop is None else self.stop
                return replace(mask, stop=select(uniform, stop, index(0)))
        return replace(mask, others=(*self.others, term))

    @cached_property
    def vector(self) -> Expr | None:
        """The mask as a vector of bools, or None if all lanes run."""
        leading = [FirstLanes(index(self.limit), self.lanes)] if self.limit < self.lanes else []
        return all_of([*leading, *self.terms]) if leading or self.terms else None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.start, Const) and self.stop is None and not self.others

    @cached_property
    def possible_lanes(self) -> list[int]:
        first = self.start.value if isinstance(self.start, Const) else 0
        return [lane for lane in range(first, self.limit) if lane not in self.gaps]

    def runs(self, lane: int) -> Expr:
        """The scalar condition that `lane` is running."""
        if lane not in self.possible_lanes:
            return FALSE
        terms = [lane_of(other, lane) for other in self.others]
        if self.start is not index(0):
            terms.append(simplify_node(self.start <= lane))
        if self.stop is not None:
            terms.append(simplify_node(index(lane) < self.stop))
        return all_of(terms)

    @cached_property
    def any(self) -> Expr:
        """The scalar condition that some lane is running."""
        if self.occupied:
            return TRUE
        if self.is_constant:
            return TRUE if self.possible_lanes else FALSE
        if (self.others or self.gaps) and self.vector is not None:
            return VectorReduce("|", self.vector)
        stops = [index(self.limit), *([] if self.stop is None else [self.stop])]
        return all_of(simplify_node(self.start < stop) for stop in stops)


def only_if(condition: Expr, value: Expr) -> Expr:
    """`value`, evaluated only under the scalar `condition`; otherwise zero."""
    return select(condition, value, zero(value.dtype, value.lanes))
