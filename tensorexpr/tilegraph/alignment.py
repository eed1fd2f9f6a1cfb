"""Which stages form a stack, and which axis of each moves with an axis of the last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..bounds.infer.accesses import Access, accesses, merged
from ..ir.errors import ScheduleError
from ..ir.expr import Binary, Const, Expr, mentions
from ..ir.node import postorder
from ..schedule.axis_tree import ancestors, descendants
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.frozen.stage import LoweredStage
from ..tensor.axis import IterVar


class Alignment:
    """`stages` are in the schedule's order. Making this inlines the schedule's stages."""

    def __init__(self, schedule: FrozenSchedule, stages: Sequence[LoweredStage]) -> None:
        schedule.inline()
        self._schedule, self._stages = schedule, stages
        self._reads: dict[LoweredStage, list[tuple[LoweredStage, Access]]] = defaultdict(list)
        for reader in schedule.stages:
            for access in merged(accesses(schedule, reader)):
                if access.tensor in schedule.stage_of:
                    self._reads[schedule.stage_of[access.tensor]].append((reader, access))
        for stage in stages[:-1]:
            self._check_feeds_stack(stage)

    def _is_inside(self, stage: LoweredStage) -> bool:
        return stage in self._stages or any(loop.stage in self._stages for loop in stage.path)

    def _check_feeds_stack(self, stage: LoweredStage) -> None:
        outside = [reader.name for reader, _ in self._reads[stage] if not self._is_inside(reader)]
        if stage.source.is_output:
            problem = f"{stage.name} is an output, so it must be computed whole. Leave it out"
        elif outside:
            problem = (
                f"{outside[0]} reads {stage.name} but is not among them. Add {outside[0]} or "
                f"inline it, if it leads to {self._stages[-1].name}; "
                f"otherwise leave {stage.name} out"
            )
        elif not self._reads[stage]:
            problem = f"none of them reads {stage.name}. Leave it out"
        else:
            return
        names = ", ".join(each.name for each in self._stages)
        raise ScheduleError(f"stages {names} do not form a stack: {problem}.")

    def loops_along(self, axes: Sequence[IterVar]) -> dict[LoweredStage, list[IterVar | None]]:
        """For each stage and each of the last one's `axes`, the loop to cut, if any is left."""
        last = self._stages[-1]
        found: dict[LoweredStage, list[IterVar | None]] = defaultdict(list)
        for axis in axes:
            roots = ancestors([axis], last.relations)
            moving: dict[LoweredStage, list[Expr]] = {last: _with_ranges(last, roots)}
            found[last].append(axis)
            for stage in reversed(self._schedule.stages):
                if stage is not last and self._is_inside(stage):
                    root, loop = self._choose(stage, moving, set(found[stage]))
                    moving[stage] = _with_ranges(stage, set() if root is None else {root})
                    found[stage].append(loop)
        return found

    def _choose(
        self,
        stage: LoweredStage,
        moving: dict[LoweredStage, list[Expr]],
        taken: set[IterVar | None],
    ) -> tuple[IterVar | None, IterVar | None]:
        """The dimension that follows the readers' most closely, and its outermost loop.

        A stage that does not move with them is needed whole, and any long dimension will do.
        """
        choices = []
        for at, root in enumerate(stage.axes):
            pieces = descendants([root], stage.relations)
            loop = next((leaf for leaf in stage.leaves if leaf in pieces), None)
            if loop is not None and loop not in taken and not loop.is_reduction:
                reads = ((access, moving.get(reader, [])) for reader, access in self._reads[stage])
                motion = max((_motion(a.first[at], moved) for a, moved in reads), default=0)
                stop = stage.ranges[root][1]
                is_single = isinstance(stop, Const) and stop.value == 1
                choices.append(((is_single, -motion, at), root, loop))
        return min(choices, key=lambda choice: choice[0])[1:] if choices else (None, None)


def _with_ranges(stage: LoweredStage, roots: set[IterVar]) -> list[Expr]:
    """The coordinates of `roots`, and of the reduce axes whose ranges move with them."""
    moving: list[Expr] = [var for axis, var in stage.coordinates.items() if axis in roots]
    for axis, ends in stage.reduce_ranges.items():
        if any(mentions(end, *moving) for end in ends):
            moving.append(stage.coordinates[axis])
    return moving


def _motion(position: Expr, moving: Sequence[Expr]) -> int:
    """2 if `position` advances with the variables, 1 if it only cycles with them, else 0."""

    def outside_remainders(node: Expr) -> Sequence[Expr]:
        return () if isinstance(node, Binary) and node.op == "%" else node.operands

    advances = not set(moving).isdisjoint(postorder([position], operands=outside_remainders))
    return advances + mentions(position, *moving)
