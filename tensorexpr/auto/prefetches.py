"""Puts each prefetch on a loop that has a later iteration to fetch for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from ..bounds.inference import Bounds
from ..ir.depth import room_for_deep_nests
from ..ir.dtypes import INDEX
from ..ir.expr import Expr, index
from ..schedule.axis_tree import AxisTree
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.tensor import Tensor
from .graph import Graph
from .loops import compute_op


class _Request(NamedTuple):
    stage: Stage
    tensors: Collection[Tensor]
    loops: Sequence[IterVar]
    distance: int


class Prefetches:
    """They wait until all else is scheduled, since a stage's readers decide how long it loops."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._requests: list[_Request] = []

    def request(
        self, stage: Stage, tensors: Collection[Tensor], loops: Sequence[IterVar], distance: int
    ) -> None:
        """Asks for `tensors` so many iterations ahead, in the last of `loops` that has several."""
        if distance:
            self._requests.append(_Request(stage, tensors, loops, distance))

    def place(self) -> None:
        for stage, tensors, loops, distance in self._requests:
            repeating = (loop for loop in loops[::-1] if self._extent(stage, loop) is not index(1))
            if (loop := next(repeating, None)) is not None:
                for tensor in tensors:
                    stage.prefetch(tensor, loop, distance)

    def _extent(self, stage: Stage, loop: IterVar) -> Expr:
        """Bound inference takes time, so it is asked only if readers may cut the loop short."""
        if not (stage.is_output or loop.is_reduction):
            return self._inferred[stage].extent(loop)
        op, size = compute_op(stage), self._graph.estimate
        declared = {
            axis: index(size(axis.dom.extent)) for axis in (*op.axis, *op.reduce_axis) if axis.dom
        }
        return AxisTree(stage.relations, declared, {}, INDEX).extent(loop)

    @cached_property
    @room_for_deep_nests()
    def _inferred(self) -> dict[Stage, AxisTree]:
        schedule = self._graph.schedule
        bounds = Bounds(FrozenSchedule(schedule, []), checked=False)
        trees = {
            stage.source.origin_op: bounds[stage].loop_ranges.tree
            for stage in bounds.schedule.stages
            if not stage.is_inlined
        }
        return {each: trees[each.origin_op] for each in schedule.stages if each.origin_op in trees}
