"""What intervals tell of a stage's reads, before isl is asked."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ...ir.arith.intervals import Intervals, SymbolicIntervals
from ...ir.arith.polynomial import normalize, simplify_node
from ...ir.dtypes import INDEX
from ...ir.expr import Binary, Expr, mentions
from ...ir.node import postorder
from ...schedule.frozen.stage import LoweredStage
from .accesses import Access, accesses, merged
from .domains import Domains


class StageReads:
    def __init__(self, domains: Domains, stage: LoweredStage) -> None:
        self._schedule = domains.schedule
        self._domains, self._stage = domains, stage
        hull, sizes = domains.hull(stage), domains.intervals
        self._indices = SymbolicIntervals(hull.get)
        self._numbers = Intervals(
            {var: (sizes.of(a)[0], sizes.of(b)[1]) for var, (a, b) in hull.items()}
        )

    @cached_property
    def accesses(self) -> list[Access]:
        return [a.with_indices(self._unclamped) for a in accesses(self._schedule, self._stage)]

    @cached_property
    def merged(self) -> list[Access]:
        return merged(self.accesses, list(self._stage.coordinates.values()))

    def is_in_shape(self, access: Access) -> bool:
        """Whether that is seen without its guard."""
        sides = zip(access.first, access.last, self._schedule.ranges(access.tensor), strict=True)
        return all(
            self._never_exceeds(start, first) and self._never_exceeds(last, normalize(stop - 1))
            for first, last, (start, stop) in sides
        )

    def one_sided(self, node: Expr) -> Expr:
        """`i == 0` as `i <= 0`, where `i` is never less. Loops can be cut at such a test."""
        match node:
            case Binary("==" | "!=" as op, a, b) if a.dtype == INDEX:
                for low, high in ((a, b), (b, a)):
                    if mentions(node, *self._stage.point) and self._never_exceeds(low, high):
                        return high <= low if op == "==" else low < high
        return node

    @cached_property
    def _sizes(self) -> Intervals:
        """A stage that reads anything has a point."""
        ranges = (self._stage.ranges[axis] for axis in self._stage.axes)
        return self._domains.intervals.assuming(start < stop for start, stop in ranges)

    def _never_exceeds(self, a: Expr, b: Expr) -> bool:
        high, low = self._numbers.of(a)[1], self._numbers.of(b)[0]
        if high is not None and low is not None and high <= low:
            return True
        return self._sizes.never_exceeds(self._indices.of(a)[1], self._indices.of(b)[0])

    def _unclamped(self, position: Expr) -> Expr:
        """Without the clamps that change nothing. Each would double the pieces of a set."""

        def moving_clamps(nodes: Iterable[Any]) -> list[Binary]:
            clamps = (n for n in nodes if isinstance(n, Binary) and n.op in ("min", "max"))
            return [clamp for clamp in clamps if mentions(clamp, *self._stage.coordinates.values())]

        if not (outermost := moving_clamps([position])):
            return position
        done: dict[Expr, Expr] = {}
        for clamp in postorder(outermost, (), lambda n: moving_clamps(n.operands)):
            a, b = (done.get(side, side) for side in clamp.operands)
            done[clamp] = simplify_node(clamp.with_operands([a, b]))
            for low, high in ((a, b), (b, a)):
                if self._never_exceeds(low, high):
                    done[clamp] = low if clamp.op == "min" else high
        return done[position]
