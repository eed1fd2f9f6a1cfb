"""The boxes that a part of one stage reads of the stages behind it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .accesses import Span
from .graph import Graph, StageNode


class Footprints:
    """What one part of a stage reads of the stages behind it."""

    def __init__(
        self, graph: Graph, node: StageNode, box: Sequence[int], part: Sequence[int]
    ) -> None:
        self._graph = graph
        self._spans: dict[StageNode, list[Span]] = {}
        # Off the diagonal, where a read and its transpose would seem to be the same.
        starts = [(n - part[at]) * (at + 1) // (len(box) + 2) for at, n in enumerate(box)]
        self.add(node, [(start, start + n - 1) for start, n in zip(starts, part, strict=True)])

    def add(self, reader: StageNode, spans: Sequence[Span] | None = None) -> None:
        """Counts the reads of a stage whose own footprint is complete."""
        loops = [*(self._spans[reader] if spans is None else spans), *reader.ranges]
        for access in reader.corners:
            if producer := self._graph.producer(access):
                new = [
                    (0, extent - 1) if index.scattered else index.span(loops)
                    for index, extent in zip(access.indices, producer.shape, strict=True)
                ]
                old = self._spans.get(producer, new)
                self._spans[producer] = [
                    (min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(old, new, strict=True)
                ]

    def __iter__(self) -> Iterator[StageNode]:
        return iter(self._spans)

    def box(self, node: StageNode) -> tuple[int, ...]:
        extents = (math.ceil(last - first) + 1 for first, last in self._spans[node])
        return tuple(map(min, extents, node.shape))
