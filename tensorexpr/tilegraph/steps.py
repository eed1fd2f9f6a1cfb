"""From the stages that a user names to the steps of a plan."""

from __future__ import annotations

from typing import Any

from ..ir.errors import ScheduleError, UnknownNameError
from ..schedule.plan import Plan, Step
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.scan import ScanOp


def plan_of(schedule: Schedule) -> Plan:
    """The plan of a kernel that takes the schedule's inputs and gives its outputs."""
    ends = (s for s in schedule.stages if s.is_output or isinstance(s.op, PlaceholderOp))
    scans = (stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp))
    states = {state for scan in scans for state in scan.state_placeholder}
    return Plan(schedule, [t for stage in ends for t in stage.origin_op.outputs if t not in states])


def tiled_step(plan: Plan, key: Any) -> Step:
    """The step of a tensor, an operation, a stage or a unique name. It must have loops to cut."""
    if isinstance(key, str):
        named = [stage for stage in plan.schedule.stages if stage.name == key]
        if not named:
            names = ", ".join(stage.name for stage in plan.schedule.stages)
            raise UnknownNameError(f"no stage is named {key}. Choose from {names}.")
        if len(named) > 1:
            raise UnknownNameError(f"{len(named)} stages are named {key}. Pass the tensor itself.")
        key = named[0]
    stage = plan.schedule[key.origin_op if isinstance(key, Stage) else key]
    step = plan.step_of.get(stage.origin_op.output(0))
    if step is None or not isinstance(step.op, ComputeOp):
        cause = "is an input" if isinstance(stage.op, PlaceholderOp) else "is not a te.compute"
    elif step.is_inlined:
        cause = "is inlined into its readers"
    else:
        return step
    raise ScheduleError(f"stage {stage.name} has no tiles: it {cause}. Leave it out.")
