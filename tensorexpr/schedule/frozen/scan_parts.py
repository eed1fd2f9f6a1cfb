"""A scan's inits and updates live in its buffer, so no two scans can have the same one."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ...tensor.scan import ScanOp, copy_of
from ...tensor.tensor import Tensor
from ..stage import AttachType, Stage

if TYPE_CHECKING:
    from ..schedule import Schedule


def unshare_scan_parts(schedule: Schedule) -> None:
    """Makes a part of several scans an ordinary stage, and gives each scan a copy of it."""
    scans = {stage: stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)}
    uses = Counter(each for op in scans.values() for each in {p.op for p in op.input_tensors})
    for scan, op in scans.items():
        shared = [part for part in op.input_tensors if uses[part.op] > 1]
        if copies := {part: _own_copy(schedule, scan, part) for part in shared}:
            schedule.rewrite(scan, op.with_parts(copies), keep_loops=True)


def _own_copy(schedule: Schedule, scan: Stage, part: Tensor) -> Tensor:
    shared, copy = schedule[part], copy_of(part, scan.name)
    shared.attach_type, shared.attach_stage = AttachType.ROOT, None
    stage = schedule.insert(copy.op, schedule.stages.index(scan), scan)
    stage.attach_type, stage.attach_stage = AttachType.SCAN_UPDATE, scan
    return copy
