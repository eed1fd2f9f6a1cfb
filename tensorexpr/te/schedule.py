"""TVM's `te.schedule`. This module only gathers names."""

from ..inspect.infer_bound import InferBound, ScheduleOps
from ..schedule.inlining import AutoInlineBroadcast, AutoInlineElemWise, AutoInlineInjective
from ..schedule.relations import Fuse, Singleton, Split
from ..schedule.schedule import Schedule, create_schedule
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.extern import BufferView as Buffer

__all__ = [
    "AutoInlineBroadcast",
    "AutoInlineElemWise",
    "AutoInlineInjective",
    "Buffer",
    "Fuse",
    "InferBound",
    "IterVar",
    "Schedule",
    "ScheduleOps",
    "Singleton",
    "Split",
    "Stage",
    "create_schedule",
]
