"""Where the cuts between a stack's groups and tiles fall."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..bounds.inference import Bounds
from ..ir.expr import Const, Expr
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from .lookup import frozen_of


class Policy(ABC):
    """`groups` has a count for each axis of the stack; `parts` has such counts for each stage.

    A method's `along` is a position among those axes.
    """

    def __init__(self, groups: Sequence[int], parts: Sequence[Sequence[int]]) -> None:
        self._groups, self._parts = groups, parts

    @abstractmethod
    def cut_groups(self, stage: Stage, axis: IterVar, along: int) -> tuple[IterVar, IterVar]:
        """Splits an axis of the last stage into the groups, and what one group covers."""

    @abstractmethod
    def cut_tiles(self, stage: Stage, axis: IterVar, along: int, count: int) -> IterVar:
        """Splits what a stage covers in one group, and gives the loop over the tiles."""


class Exact(Policy):
    """Sizes differ by at most 1, the larger ones first."""

    def cut_groups(self, stage: Stage, axis: IterVar, along: int) -> tuple[IterVar, IterVar]:
        return stage.split_evenly(axis, self._groups[along])

    def cut_tiles(self, stage: Stage, axis: IterVar, along: int, count: int) -> IterVar:
        return stage.split_evenly(axis, count)[0]


class CommonMultiple(Policy):
    """The axis is padded until every stage's tiles divide a group evenly."""

    def __init__(self, groups: Sequence[int], parts: Sequence[Sequence[int]]) -> None:
        super().__init__(groups, parts)
        self._sizes: dict[int, tuple[int, int]] = {}
        """The length of a group and of the whole axis, where they are constants."""

    def cut_groups(self, stage: Stage, axis: IterVar, along: int) -> tuple[IterVar, IterVar]:
        extent = _extent(stage, axis)
        multiple = math.lcm(*(counts[along] for counts in self._parts))
        if not isinstance(extent, Const):
            blocks, within = stage.split(axis, multiple)
            group, share = stage.split(blocks, nparts=self._groups[along])
            return group, stage.fuse(share, within)
        size = max(-(-extent.value // (multiple * self._groups[along])), 1) * multiple
        self._sizes[along] = size, extent.value
        return stage.split(axis, size)

    def cut_tiles(self, stage: Stage, axis: IterVar, along: int, count: int) -> IterVar:
        size, extent = self._sizes.get(along, (0, 0))
        if size > extent > 0 and isinstance(share := _extent(stage, axis), Const):
            # A loop never runs beyond its tensor, so the padding is put back into the tiles' size.
            return stage.split(axis, max(-(-share.value * size // (extent * count)), 1))[0]
        return stage.split(axis, nparts=count)[0]


def _extent(stage: Stage, axis: IterVar) -> Expr:
    """The most iterations that a loop has."""
    schedule = frozen_of(stage.schedule)
    lowered = schedule.stage_of[stage.origin_op.output(0)]
    return Bounds(schedule)[lowered].loop_ranges.tree.extent(axis)


POLICIES: dict[str, type[Policy]] = {"exact": Exact, "common_multiple": CommonMultiple}
