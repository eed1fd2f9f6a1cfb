"""From the stages that a user names to those of a frozen schedule."""

from __future__ import annotations

from typing import Any

from ..ir.errors import ScheduleError, UnknownNameError
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.frozen.stage import LoweredStage
from ..schedule.schedule import Schedule, states_of
from ..schedule.stage import Stage
from ..tensor.compute import ComputeOp, PlaceholderOp


def frozen_of(schedule: Schedule) -> FrozenSchedule:
    """The schedule of a kernel that takes the schedule's inputs and gives its outputs."""
    ends = (s for s in schedule.stages if s.is_output or isinstance(s.op, PlaceholderOp))
    states = states_of(source.op for source in schedule.stages)
    return FrozenSchedule(
        schedule, [t for source in ends for t in source.origin_op.outputs if t not in states]
    )


def tiled_stage(frozen: FrozenSchedule, key: Any) -> LoweredStage:
    """The stage of a tensor, an operation, a stage or a unique name. It must have loops to cut."""
    if isinstance(key, str):
        named = [source for source in frozen.source.stages if source.name == key]
        if not named:
            names = ", ".join(stage.name for stage in frozen.stages if not stage.is_inlined)
            raise UnknownNameError(f"no stage is named {key}. Choose from {names}.")
        if len(named) > 1:
            raise UnknownNameError(f"{len(named)} stages are named {key}. Pass the tensor itself.")
        key = named[0]
    source = frozen.source[key.origin_op if isinstance(key, Stage) else key]
    stage = frozen.stage_of.get(source.origin_op.output(0))
    if stage is None or not isinstance(stage.op, ComputeOp):
        cause = "is an input" if isinstance(source.op, PlaceholderOp) else "is not a te.compute"
    elif stage.is_inlined:
        cause = "is inlined into its readers"
    else:
        return stage
    raise ScheduleError(
        f"stage {source.name} has no loops to cut or draw: it {cause}. Choose another."
    )
