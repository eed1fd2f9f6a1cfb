"""What single iterations need, compute and store of a stage, element by element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...ir.arith.inequalities import in_shape, within
from ...ir.errors import LimitError
from ...ir.expr import Expr, all_of, index
from ...ir.node import substitute
from ...schedule.frozen.stage import Loop, LoweredStage
from ..infer.boxes import box_hull
from ..inference import Bounds
from .tabulation import IterationGrid, Table
from .tiles import Tiles, private_depth

Mask: TypeAlias = NDArray[np.bool_]

MAX_ELEMENTS = 1 << 21
_WHOLE_ELEMENTS = 2048
_MARGIN = 2


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Masks over `view`: the whole of a small tensor, or the iteration's part of a large one."""

    iteration: tuple[int, ...]
    view: tuple[range, ...]
    needed: Mask
    computed: Mask
    box: Mask
    """The smallest box around what is needed."""
    window: Mask
    """The elements for which the buffer has a place."""


class Snapshots:
    """The iterations of `loop`, which is the stage's own or its place, numbered in order."""

    def __init__(
        self, bounds: Bounds, stage: LoweredStage, loop: Loop | None, sizes: Mapping[Expr, Expr]
    ) -> None:
        self._bounds, self.stage, self._loop, self._sizes = bounds, stage, loop, sizes
        self._tiles = tiles = Tiles(bounds, stage, loop, sizes)
        self._extents, self._ranges, self.loops = tiles.extents, tiles.tensor_ranges, tiles.loops
        self.extents, self.count = tuple(tiles.extents.values()), tiles.count

    def worth_showing(self) -> Iterable[int]:
        """The corners of a skewed grid of tiles are empty."""
        numbers = range(self.count)
        is_own = self._loop != self.stage.place
        return filter(self._tiles.computed.is_filled, numbers) if is_own else numbers

    def at(self, number: int) -> Snapshot:
        stage, bounds = self.stage, self._bounds
        grid = IterationGrid(bounds.space, self._extents, self._sizes, [number])
        region = read = bounds[stage].region
        if self._loop != stage.place:
            region = read = bounds.required.computed(stage, self._loop)
        elif not stage.is_whole:
            read = bounds.required.needed(stage, stage.place)
        declared = bounds.domains.declared(stage)
        needed, computed = (
            Table(grid, each.points.intersect(declared), stage.point) for each in (read, region)
        )
        hull = needed.ranges(0)
        view = self._view([each for each in (hull, computed.ranges(0)) if each is not None])
        box = np.full(list(map(len, view)), hull is not None)
        for places, extent in zip(np.ix_(*view), hull or view, strict=True):
            box &= (extent.start <= places) & (places < extent.stop)
        values = tuple(grid.iterations[0].tolist())
        window = self._window(values, view, box)
        return Snapshot(values, view, needed.mask(0, view), computed.mask(0, view), box, window)

    def _view(self, hulls: Sequence[Sequence[range]]) -> tuple[range, ...]:
        if math.prod(map(len, self._ranges)) <= _WHOLE_ELEMENTS:
            return self._ranges
        view = []
        for at, whole in enumerate(self._ranges):
            margin = _MARGIN * (at >= len(self._ranges) - 2)
            start = min((hull[at].start for hull in hulls), default=whole.start)
            stop = max((hull[at].stop for hull in hulls), default=whole.start + 1)
            view.append(range(max(start - margin, whole.start), min(stop + margin, whole.stop)))
        if (count := math.prod(map(len, view))) > MAX_ELEMENTS:
            raise LimitError(
                f"stage {self.stage.name} spans {count:,} elements in one iteration, and a "
                f"picture holds at most {MAX_ELEMENTS:,}. "
                "Use smaller sizes, or attach it further in."
            )
        return tuple(view)

    def _window(self, values: Sequence[int], view: Sequence[range], box: Mask) -> Mask:
        """Where the buffer slides or follows data, its place is taken to be the box."""
        stage, bounds = self.stage, self._bounds[self.stage]
        if bounds.layout is None:
            return np.ones_like(box)
        if private_depth(bounds) < len(stage.path):
            return box
        in_box = (within(v, *ends) for v, ends in box_hull(bounds.box, stage.point).items())
        has_place = all_of([*in_box, in_shape(bounds.layout.indices, bounds.layout.shape)])
        shift: dict[Expr, Expr] = {v: v + r.start for v, r in zip(stage.point, view, strict=True)}
        fixed = dict(self._sizes)
        fixed.update(zip(self._extents, map(index, values), strict=True))
        grid = IterationGrid(
            self._bounds.space, dict(zip(stage.point, box.shape, strict=True)), fixed
        )
        column = grid.column(substitute(has_place, shift))
        return box if column is None else column.reshape(box.shape).astype(bool) & box.any()
