"""Which lanes of a vectorized loop are running."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ..ir.expr import (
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
from ..ir.polynomial import tidy
from ..ir.vector import Broadcast, FirstLanes
from .shuffles import lane_of, reduce_lanes, zero


@dataclass(frozen=True, eq=False)
class Mask:
    """The lanes from `start` to both `stop` and `limit` in which all of `others` hold.

    The interval is kept apart, since its mask is cheap and scalar code can test it.
    """

    lanes: int
    limit: int
    start: Expr
    stop: Expr | None = None
    others: tuple[Expr, ...] = ()
    occupied: bool = False
    """Whether some lane is known to be running."""

    def where(self, condition: Expr) -> Mask:
        """The running lanes in which the vector `condition` holds."""
        mask = replace(self, occupied=False)
        for term in chain("&", condition):
            match term:
                case FirstLanes(Const(count)):
                    mask = replace(mask, limit=max(min(mask.limit, count), 0))
                case FirstLanes(count):
                    stop = count if mask.stop is None else tidy(minimum(mask.stop, count))
                    mask = replace(mask, stop=stop)
                case Not(FirstLanes(count)):
                    mask = replace(mask, start=tidy(maximum(mask.start, count)))
                case Broadcast(uniform):
                    stop = index(mask.limit) if mask.stop is None else mask.stop
                    mask = replace(mask, stop=select(uniform, stop, index(0)))
                case _:
                    mask = replace(mask, others=(*mask.others, term))
        return mask

    def unless(self, condition: Expr) -> Mask:
        return self.where(logical_not(condition))

    @cached_property
    def vector(self) -> Expr | None:
        """The mask as a vector of bools, or None if all lanes run."""
        terms: list[Expr] = []
        if self.limit < self.lanes:
            terms.append(FirstLanes(index(self.limit), self.lanes))
        if self.stop is not None:
            terms.append(FirstLanes(self.stop, self.lanes))
        if self.start is not index(0):
            terms.append(Not(FirstLanes(self.start, self.lanes)))
        terms += self.others
        return all_of(terms) if terms else None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.start, Const) and self.stop is None and not self.others

    @cached_property
    def possible_lanes(self) -> range:
        return range(self.start.value if isinstance(self.start, Const) else 0, self.limit)

    def runs(self, lane: int) -> Expr:
        """The scalar condition that `lane` is running."""
        if lane not in self.possible_lanes:
            return FALSE
        terms = [lane_of(other, lane) for other in self.others]
        if self.start is not index(0):
            terms.append(tidy(self.start <= lane))
        if self.stop is not None:
            terms.append(tidy(index(lane) < self.stop))
        return all_of(terms)

    @cached_property
    def any(self) -> Expr:
        """The scalar condition that some lane is running."""
        if self.occupied:
            return TRUE
        if self.others and self.vector is not None:
            return reduce_lanes("|", self.vector)
        stops = [index(self.limit), *([] if self.stop is None else [self.stop])]
        return all_of(tidy(self.start < stop) for stop in stops)


def only_if(condition: Expr, value: Expr) -> Expr:
    """`value`, evaluated only under the scalar `condition`; otherwise zero."""
    return select(condition, value, zero(value.dtype, value.lanes))
