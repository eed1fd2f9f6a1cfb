"""compute_with: stages that run in the same outer loops."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from ..ir.errors import ScheduleError
from ..ir.node import postorder
from ..tensor.compute import ComputeOp
from .stage import Stage

if TYPE_CHECKING:
    from .schedule import Schedule


def check_can_share(stage: Stage, asker: Stage, depth: int, is_inlined: bool) -> None:
    """`stage` is `asker` or its partner."""
    loops, op = stage.leaf_iter_vars[:depth], stage.op
    if is_inlined or not isinstance(op, ComputeOp) or op.state_placeholder:
        cause = "is inlined" if is_inlined else "is not made by te.compute"
        remedy = "Drop compute_with"
    elif any(attributes.tensor_intrin for attributes in stage.iter_var_attrs.values()):
        cause, remedy = "is tensorized", "Drop one of the two primitives"
    elif len(loops) < depth or any(loop.is_reduction for loop in loops):
        cause = f"does not begin with {depth} loops over its elements"
        remedy = "Split and reorder the two alike, or name a loop further out"
    else:
        return
    assert asker.partner is not None
    other, axis = asker.partner
    raise ScheduleError(
        f"stage {asker.name} cannot be computed with {other.name} down to axis {axis.name}: "
        f"{stage.name} {cause}. {remedy}."
    )


def gather_partners(schedule: Schedule) -> None:
    """Orders the stages so that those which share loops follow one another."""
    if not any(stage.partner for stage in schedule.stages):
        return
    heads = {stage: _head(stage) for stage in schedule.stages}
    families: dict[Stage, list[Stage]] = defaultdict(list)
    for stage, head in heads.items():
        families[head].append(stage)

    def before(head: Stage) -> list[Stage]:
        return [heads[each] for member in families[head] for each in schedule.producers(member)]

    for head, family in families.items():
        if family[1:] and head in postorder(before(head), operands=before):
            raise ScheduleError(
                f"stages {' and '.join(member.name for member in family)} cannot share loops: one "
                "needs what another computes. Use compute_at for a stage and its reader."
            )
    schedule.stages = [each for head in postorder(families, (), before) for each in families[head]]


def _head(stage: Stage) -> Stage:
    chain = postorder([stage], operands=lambda each: each.partner[:1] if each.partner else ())
    if chain[0].partner:
        raise ScheduleError(
            f"stages {' and '.join(each.name for each in chain)} are each computed with another, "
            "in a cycle. Call compute_with on all but one of them."
        )
    return chain[0]
