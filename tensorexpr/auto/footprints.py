"""The boxes that a part of one stage reads of the stages behind it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from .accesses import Span
from .graph import Graph, StageNode


class Footprints:
    """What one part of a stage reads of the stages behind it."""

    def __init__(
        self, graph: Graph, node: StageNode, box: Sequence[int], part: Sequence[int]
    ) -> None:
        self._graph = graph
        # Off the diagonal, where a read and its transpose would seem to be the same.
        starts = [(n - part[at]) * (at + 1) // (len(box) + 2) for at, n in enumerate(box)]
        own = [(start, start + n - 1) for start, n in zip(starts, part, strict=True)]
        self._spans: dict[StageNode, Sequence[Span]] = {node: own}
        self._boxes: dict[StageNode, tuple[int, ...]] = {}

    def box(self, node: StageNode, readers: Iterable[StageNode]) -> tuple[int, ...]:
        """What `readers` read of a stage. Their own boxes must have been asked for."""
        if node not in self._boxes:
            reads = [spans for reader in readers for spans in self._reads(reader, node)]
            hull = self._spans[node] = [
                (0, node.shape[at] - 1)
                if at in node.whole
                else (min(spans)[0], max(e for _, e in spans))
                for at, spans in enumerate(zip(*reads, strict=True))
            ]
            extents = (math.ceil(last - first) + 1 for first, last in hull)
            self._boxes[node] = tuple(map(min, extents, node.shape))
        return self._boxes[node]

    def _reads(self, reader: StageNode, node: StageNode) -> list[list[Span]]:
        loops = [*self._spans[reader], *reader.ranges]
        return [
            [
                (0, extent - 1) if index.scattered else index.span(loops)
                for index, extent in zip(access.indices, node.shape, strict=True)
            ]
            for access in reader.corners
            if self._graph.producer(access) is node
        ]
