"""Puts each prefetch on a loop that has a later iteration to fetch for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

from ..ir.dtypes import INDEX
from ..ir.expr import index
from ..schedule.axis_tree import AxisTree
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.tensor import Tensor
from .accesses import IndexedRead
from .graph import Graph
from .loops import compute_op
from .node import StageNode


class Prefetches:
    """Lowering refuses one on a loop of one iteration, to which readers may cut a stage's loops."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def add(
        self, stage: Stage, tensors: Collection[Tensor], loops: Sequence[IterVar], distance: int
    ) -> None:
        """Fetches `tensors` so many iterations ahead, in the last of `loops` that has several."""
        if not distance:
            return
        op = compute_op(stage)
        extents = dict(zip(op.axis, self._least.get(stage, [1] * len(op.axis)), strict=True))
        extents |= {k: self._graph.estimate(k.dom.extent) for k in op.reduce_axis if k.dom}
        tree = AxisTree(stage.relations, {axis: index(n) for axis, n in extents.items()}, {}, INDEX)
        for loop in [loop for loop in loops if tree.extent(loop) is not index(1)][-1:]:
            for tensor in tensors:
                stage.prefetch(tensor, loop, distance)

    @cached_property
    def _least(self) -> dict[Stage, list[int]]:
        """For each stage, how many positions along each axis are sure to be computed."""
        graph = self._graph
        least = {
            stage: list(node.shape) if stage.is_output else [1] * node.rank
            for stage, node in graph.nodes.items()
        }
        for stage, reader in graph.nodes.items():
            counts = [*least[stage], *reader.reduce_extents]
            for access in reader.corners:
                if producer := graph.producer(access):
                    box = least[producer.stage]
                    for at, count in enumerate(least_read(reader, access, counts)):
                        box[at] = max(box[at], min(count, producer.shape[at]))
        return least


def least_read(reader: StageNode, access: IndexedRead, counts: Sequence[int]) -> list[int]:
    """How many positions of each dimension are sure to be read in loops of these `counts`."""
    if reader.is_conditional or reader.scan or not access.is_affine:
        return [1] * len(access.indices)
    return [
        max((counts[loop] for loop, step in position.steps if abs(step) >= 1), default=1)
        for position in access.indices
    ]
