"""Where the cuts between a stack's groups and tiles fall."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..bounds.inference import Bounds
from ..ir.dtypes import INDEX
from ..ir.expr import Const, Expr, cast, maximum
from ..ir.node import substitute
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from .steps import plan_of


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
        self._padded: dict[int, tuple[int, int]] = {}
        """A group's size with its padding and without, where it is longer than the whole axis."""

    def cut_groups(self, stage: Stage, axis: IterVar, along: int) -> tuple[IterVar, IterVar]:
        extent = _extent(stage, axis)
        multiple = math.lcm(*(counts[along] for counts in self._parts))
        unit = multiple * self._groups[along]
        size = maximum((extent + (unit - 1)) // unit, 1) * multiple
        if isinstance(size, Const) and isinstance(extent, Const) and size.value > extent.value > 0:
            self._padded[along] = size.value, extent.value
        return stage.split(axis, size)

    def cut_tiles(self, stage: Stage, axis: IterVar, along: int, count: int) -> IterVar:
        if along in self._padded and isinstance(share := _extent(stage, axis), Const):
            # A loop never runs beyond its tensor, so the padding is put back into the tiles' size.
            padded, real = self._padded[along]
            return stage.split(axis, max(-(-share.value * padded // (real * count)), 1))[0]
        return stage.split(axis, nparts=count)[0]


def _extent(stage: Stage, axis: IterVar) -> Expr:
    """The most iterations that a loop has, in terms of the user's sizes."""
    plan = plan_of(stage.schedule)
    step = plan.step_of[stage.origin_op.output(0)]
    extent = Bounds(plan)[step].frame.tree.extent(axis)
    return substitute(extent, {exact: cast(var, INDEX) for var, exact in plan.variables.items()})


POLICIES: dict[str, type[Policy]] = {"exact": Exact, "common_multiple": CommonMultiple}
