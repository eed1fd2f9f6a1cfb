"""The tiles of some stages, and which of them needs which."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..bounds.infer.region import Region
from ..bounds.inference import Bounds
from ..bounds.tables.overlaps import Pair
from ..bounds.tables.tiles import Tiles
from ..ir import dtypes
from ..ir.displayable import Displayable
from ..ir.errors import ArgumentError, ArgumentTypeError, UnknownNameError
from ..schedule.frozen.stage import Loop, LoweredStage
from ..schedule.schedule import Schedule
from ..tensor.axis import IterVar
from ..tensor.tensor import Tensor
from . import formats
from .lookup import frozen_of, tiled_stage


class TileGraph(Displayable):
    """Tiles are numbered in the order of their loops. Later changes to the schedule do not show."""

    def __init__(
        self, schedule: Schedule, axes: Mapping[Any, IterVar], sizes: Mapping[Any, int] | None
    ) -> None:
        self._schedule = frozen_of(schedule)
        self._sizes = self._schedule.size_values(sizes)
        chosen = {tiled_stage(self._schedule, key): axis for key, axis in axes.items()}
        self._loops = {s: _loop_of(s, chosen[s]) for s in self._schedule.stages if s in chosen}
        self._extents: dict[Loop, int] = {}
        self._group_depth = 1

    @property
    def stages(self) -> list[Tensor]:
        """The tiled stages, producers first."""
        return [stage.tensors[0] for stage in self._loops]

    @property
    def tile_axes(self) -> dict[Tensor, IterVar]:
        """The axis whose iterations are each stage's tiles, as `tile_graph` takes them."""
        return {stage.tensors[0]: loop.axis for stage, loop in self._loops.items()}

    def inner_axes(self, stage: Any) -> tuple[IterVar, ...]:
        """The stage's loops inside one tile, the outermost first, to schedule further."""
        loop = self._loops[found := self._lookup(stage)]
        return found.leaves[loop.position + 1 :] if loop.stage is found else found.leaves

    # Tiles

    def tiles(self, stage: Any) -> list[tuple[range, ...]]:
        """For each tile, the smallest range of each dimension that holds its elements."""
        table = self._tiles[self._lookup(stage)].computed
        found: list[tuple[range, ...]] = []
        previous = (range(0),) * len(table.element)
        for tile in range(table.grid.count):
            ranges = table.ranges(tile)
            previous = tuple(range(r.stop, r.stop) for r in previous) if ranges is None else ranges
            found.append(previous)
        return found

    def elements(self, stage: Any) -> list[int]:
        """How many elements each tile computes: fewer than its ranges hold, if it is no box."""
        table = self._tiles[self._lookup(stage)].computed
        return list(map(table.size, range(table.grid.count)))

    def groups(self, stage: Any) -> list[int]:
        """The group of each tile."""
        grid = self._tiles[self._lookup(stage)].grid
        per_group = math.prod(grid.shape[self._group_depth :])
        return [tile // per_group for tile in range(grid.count)]

    @property
    def group_count(self) -> int:
        """How many groups there are, empty ones included."""
        return max(math.prod(t.grid.shape[: self._group_depth]) for t in self._tiles.values())

    # Edges

    @property
    def links(self) -> list[tuple[Tensor, Tensor]]:
        """Each producer and consumer of which the one reads the other, with none tiled between."""
        return [(producer.tensors[0], consumer.tensors[0]) for producer, consumer in self._reads]

    def edges(self, producer: Any, consumer: Any) -> list[Pair]:
        """The sorted pairs (producer tile, consumer tile) between which a value passes."""
        return list(self._edges.get((self._lookup(producer), self._lookup(consumer)), ()))

    def crossings(self, producer: Any, consumer: Any) -> list[Pair]:
        """The edges that leave their group."""
        source, target = self.groups(producer), self.groups(consumer)
        return [(a, b) for a, b in self.edges(producer, consumer) if source[a] != target[b]]

    def backward(self, producer: Any, consumer: Any) -> list[Pair]:
        """The edges that come from a later group. With any, groups cannot run one by one."""
        source, target = self.groups(producer), self.groups(consumer)
        return [(a, b) for a, b in self.edges(producer, consumer) if source[a] > target[b]]

    @property
    def reason(self) -> str:
        """Why some edges may carry no value, such as an index loaded from data. Else empty."""
        return "; ".join(dict.fromkeys(r.reason for r in self._reads.values() if r.reason))

    # Groups

    @cached_property
    def patterns(self) -> list[tuple[int, ...]]:
        """The groups, gathered by pattern: the same shapes of tile, and the same edges in."""
        features: list[list[Any]] = [[] for _ in range(self.group_count)]
        groups = {stage: self.groups(stage) for stage in self.stages}
        starts = {s: {g: t for t, g in reversed(list(enumerate(groups[s])))} for s in groups}
        for at, stage in enumerate(self.stages):
            for group, tile, size in zip(
                groups[stage], self.tiles(stage), self.elements(stage), strict=True
            ):
                features[group].append((at, size, *map(len, tile)))
        for at, (producer, consumer) in enumerate(self.links):
            for a, b in self.edges(producer, consumer):
                source, target = groups[producer][a], groups[consumer][b]
                ends = a - starts[producer][source], b - starts[consumer][target]
                features[target].append((at, ends, target - source))
        alike: dict[Any, list[int]] = defaultdict(list)
        for group, feature in enumerate(features):
            alike[tuple(feature)].append(group)
        return list(map(tuple, alike.values()))

    @cached_property
    def steady_state(self) -> tuple[int, ...]:
        """The groups of the recurring pattern that computes most. Empty if none recurs."""
        work = [0] * self.group_count
        for stage in self.stages:
            for group, size in zip(self.groups(stage), self.elements(stage), strict=True):
                work[group] += size
        recurring = [groups for groups in self.patterns if len(groups) > 1 and work[groups[0]]]
        return max(recurring, key=lambda groups: len(groups) * work[groups[0]], default=())

    @property
    def prologue(self) -> range:
        """The groups before the steady state; all of them, if there is none."""
        return range(min(self.steady_state, default=self.group_count))

    @property
    def tail(self) -> range:
        """The groups after the steady state."""
        return range(max(self.steady_state, default=self.group_count) + 1, self.group_count)

    @cached_property
    def live_bytes(self) -> tuple[int, ...]:
        """For each group, the bytes of the intermediate tiles that it makes, reads or keeps."""
        changes = [0] * (self.group_count + 1)
        for stage in dict.fromkeys(producer for producer, _ in self._reads):
            key, tiles = stage.tensors[0], self._tiles[stage]
            uses = [[group] for group in self.groups(key)]
            for consumer in self.stages:
                groups = self.groups(consumer)
                for a, b in self.edges(key, consumer):
                    uses[a].append(groups[b])
            width = sum(dtypes.itemsize(tensor.dtype) for tensor in stage.tensors)
            for tile in tiles.finishing:
                size = tiles.computed.size(tile) * width
                changes[min(uses[tile])] += size
                changes[max(uses[tile]) + 1] -= size
        return tuple(accumulate(changes[:-1]))

    # Exports

    def to_dict(self) -> dict[str, Any]:
        """The whole graph as lists, numbers and text, ready for JSON."""
        return formats.plain_data(self)

    def to_dot(self) -> str:
        """The graph in Graphviz's language, with a cluster for each group."""
        return formats.dot(self)

    def __repr__(self) -> str:
        try:
            return formats.table(self)
        except ArgumentError as error:
            return f"<{type(self).__name__}: {error}>"

    # What is worked out once, when first asked for

    @cached_property
    def _tiles(self) -> dict[LoweredStage, Tiles]:
        return {
            stage: Tiles(self._bounds, stage, loop, self._sizes, self._extents)
            for stage, loop in self._loops.items()
        }

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._schedule)

    @cached_property
    def _reads(self) -> dict[tuple[LoweredStage, LoweredStage], Region]:
        return {
            (producer, consumer): region
            for consumer, tiles in self._tiles.items()
            for producer, region in reversed(tiles.reads(self._tiles).items())
        }

    @cached_property
    def _edges(self) -> dict[tuple[LoweredStage, LoweredStage], list[Pair]]:
        return {
            (producer, consumer): self._tiles[producer].edges(self._tiles[consumer], region)
            for (producer, consumer), region in self._reads.items()
        }

    def _lookup(self, key: Any) -> LoweredStage:
        stage = tiled_stage(self._schedule, key)
        if stage not in self._loops:
            names = ", ".join(each.name for each in self._loops)
            raise UnknownNameError(f"stage {stage.name} is not in this graph. Choose from {names}.")
        return stage


def _loop_of(stage: LoweredStage, axis: IterVar) -> Loop:
    loops = (*stage.path, *stage.loops)
    for loop in loops:
        if loop.axis is axis:
            return loop
    raise ArgumentError(
        f"stage {stage.name} cannot be tiled by {getattr(axis, 'name', axis)}: that is not one of "
        f"its loops, or one around it. Choose from: {'; '.join(map(str, loops))}."
    )


def tile_graph(
    schedule: Schedule, axes: Mapping[Any, IterVar], sizes: Mapping[Any, int] | None = None
) -> TileGraph:
    """The dependencies between tiles made by hand. `axes` gives an axis for each stage.

    A tile is one iteration of the loops down to that axis, and a group one of the outermost loop.
    `sizes` gives symbolic sizes, as in `analyze`.
    """
    if not isinstance(schedule, Schedule):
        raise ArgumentTypeError(
            f"{schedule!r} is not a schedule. Make one with te.create_schedule(output.op)."
        )
    if not isinstance(axes, Mapping) or not axes:
        raise ArgumentTypeError(
            f"tile_graph is given {axes!r}. Pass an axis for each stage, as in {{P: po, C: co}}."
        )
    return TileGraph(schedule, axes, sizes)
