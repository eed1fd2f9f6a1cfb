"""TVM's `te.schedule`. This module only gathers names."""

from ..schedule.inlining import AutoInlineBroadcast, AutoInlineElemWise, AutoInlineInjective
from ..schedule.relations import Fuse, Singleton, Split
from ..schedule.schedule import Schedule, create_schedule
from ..schedule.stage import Stage
from ..tensor.axis import IterVar

__all__ = [
    "AutoInlineBroadcast",
    "AutoInlineElemWise",
    "AutoInlineInjective",
    "Fuse",
    "IterVar",
    "Schedule",
    "Singleton",
    "Split",
    "Stage",
    "create_schedule",
]
