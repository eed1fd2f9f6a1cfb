"""Which stages form a stack, and which axis of each moves with an axis of the last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..bounds.accesses import Access, accesses, merged
from ..ir.errors import ScheduleError
from ..ir.expr import Binary, Const, Expr, mentions
from ..ir.node import postorder
from ..schedule.axis_tree import ancestors, descendants
from ..schedule.plan import Plan, Step
from ..tensor.axis import IterVar


class Alignment:
    """`steps` are in the plan's order. Making this inlines the plan's steps."""

    def __init__(self, plan: Plan, steps: Sequence[Step]) -> None:
        plan.inline()
        self._plan, self._steps = plan, steps
        self._reads: dict[Step, list[tuple[Step, Access]]] = defaultdict(list)
        for reader in plan.steps:
            for access in merged(accesses(plan, reader)):
                if access.tensor in plan.step_of:
                    self._reads[plan.step_of[access.tensor]].append((reader, access))
        for step in steps[:-1]:
            self._check_feeds_stack(step)

    def _is_inside(self, step: Step) -> bool:
        return step in self._steps or any(loop.step in self._steps for loop in step.path)

    def _check_feeds_stack(self, step: Step) -> None:
        outside = [reader.name for reader, _ in self._reads[step] if not self._is_inside(reader)]
        if step.stage.is_output:
            problem = f"{step.name} is an output, so it must be computed whole. Leave it out"
        elif outside:
            problem = (
                f"{outside[0]} reads {step.name} but is not among them. Add {outside[0]} or inline "
                f"it, if it leads to {self._steps[-1].name}; otherwise leave {step.name} out"
            )
        elif not self._reads[step]:
            problem = f"none of them reads {step.name}. Leave it out"
        else:
            return
        names = ", ".join(each.name for each in self._steps)
        raise ScheduleError(f"stages {names} do not form a stack: {problem}.")

    def loops_along(self, axes: Sequence[IterVar]) -> dict[Step, list[IterVar | None]]:
        """For each step and each of the last one's `axes`, the loop to cut, if any is left."""
        last = self._steps[-1]
        found: dict[Step, list[IterVar | None]] = defaultdict(list)
        for axis in axes:
            roots = ancestors([axis], last.relations)
            moving: dict[Step, list[Expr]] = {last: _with_ranges(last, roots)}
            found[last].append(axis)
            for step in reversed(self._plan.steps):
                if step is not last and self._is_inside(step):
                    root, loop = self._choose(step, moving, set(found[step]))
                    moving[step] = _with_ranges(step, set() if root is None else {root})
                    found[step].append(loop)
        return found

    def _choose(
        self, step: Step, moving: dict[Step, list[Expr]], taken: set[IterVar | None]
    ) -> tuple[IterVar | None, IterVar | None]:
        """The dimension that follows the readers' most closely, and its outermost loop.

        A stage that does not move with them is needed whole, and any long dimension will do.
        """
        choices = []
        for at, root in enumerate(step.axes):
            pieces = descendants([root], step.relations)
            loop = next((leaf for leaf in step.leaves if leaf in pieces), None)
            if loop is not None and loop not in taken and not loop.is_reduction:
                reads = ((access, moving.get(reader, [])) for reader, access in self._reads[step])
                motion = max((_motion(a.first[at], moved) for a, moved in reads), default=0)
                stop = step.ranges[root][1]
                is_single = isinstance(stop, Const) and stop.value == 1
                choices.append(((is_single, -motion, at), root, loop))
        return min(choices, key=lambda choice: choice[0])[1:] if choices else (None, None)


def _with_ranges(step: Step, roots: set[IterVar]) -> list[Expr]:
    """The coordinates of `roots`, and of the reduce axes whose ranges move with them."""
    moving: list[Expr] = [var for axis, var in step.coordinates.items() if axis in roots]
    for axis, ends in step.sequential_ranges.items():
        if any(mentions(end, *moving) for end in ends):
            moving.append(step.coordinates[axis])
    return moving


def _motion(position: Expr, moving: Sequence[Expr]) -> int:
    """2 if `position` advances with the variables, 1 if it only cycles with them, else 0."""

    def outside_remainders(node: Expr) -> Sequence[Expr]:
        return () if isinstance(node, Binary) and node.op == "%" else node.operands

    advances = not set(moving).isdisjoint(postorder([position], operands=outside_remainders))
    return advances + mentions(position, *moving)
