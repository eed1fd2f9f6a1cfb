"""Makes a scan the recurrence that it stands for. Its inits and updates live in its buffer."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from ...ir.errors import ScheduleError
from ...tensor.axis import IterVar
from ...tensor.compute import ComputeOp
from ...tensor.extents import difference
from ...tensor.scan import ScanOp, copy_of
from ...tensor.tensor import Tensor
from ..axis_tree import ancestors, connected, descendants
from ..stage import AttachType, Stage

if TYPE_CHECKING:
    from ..schedule import Schedule


def settle_scans(schedule: Schedule) -> dict[Stage, list[IterVar]]:
    """For each scan, its axes after time: those along which its columns can be told apart."""
    scans = {stage: stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)}
    if not scans:
        return {}
    uses = Counter(each for op in scans.values() for each in {p.op for p in op.input_tensors})
    read = {t.op for stage in schedule.stages if stage not in scans for t in stage.op.input_tensors}
    axes = {}
    for scan, op in scans.items():
        inits = {init.op for init in op.init} & read
        shared = [part for part in op.input_tensors if uses[part.op] > 1 or part.op in inits]
        if copies := {part: _own_copy(schedule, scan, part) for part in shared}:
            schedule.rewrite(scan, op := op.with_parts(copies), keep_loops=True)
        updates = list(dict.fromkeys(schedule[update] for update in op.update))
        is_apart = read.isdisjoint(update.origin_op for update in updates)
        axes[scan] = _common_axes(op, _axes_of(updates[0])) if is_apart else []
        for update in updates:
            _take_outer_loops(scan, update, is_only=is_apart and len(updates) == 1)
    return axes


def _own_copy(schedule: Schedule, scan: Stage, part: Tensor) -> Tensor:
    """Makes a part that others read an ordinary stage."""
    shared, copy = schedule[part], copy_of(part, scan.name)
    shared.attach_type, shared.attach_stage = AttachType.ROOT, None
    stage = schedule.insert(copy.op, schedule.stages.index(scan), scan)
    stage.attach_type, stage.attach_stage = AttachType.SCAN_UPDATE, scan
    return copy


def _axes_of(update: Stage) -> list[IterVar]:
    assert isinstance(update.op, ComputeOp)
    return update.op.axis


def _common_axes(op: ScanOp, axes: list[IterVar]) -> list[IterVar]:
    dimensions = zip(*(state.shape for state in op.outputs), strict=False)
    agree = [all(difference(first, other) == 0 for other in rest) for first, *rest in dimensions]
    return axes[1 : [*agree, False].index(False, 1)]


def _take_outer_loops(scan: Stage, update: Stage, is_only: bool) -> None:
    """The loops that an update has outside its time become the scan's, and so enclose all steps."""
    time, *spatial = _axes_of(update)
    timed = descendants([time], update.relations)
    for leaf in (each for each in update.leaf_iter_vars if each in timed):
        kind = update.iter_var_attrs[leaf].iter_type if leaf in update.iter_var_attrs else None
        is_pure = ancestors([leaf], update.relations) <= timed
        if is_pure and kind in (IterVar.Parallelized, IterVar.Vectorized):
            raise ScheduleError(
                f"stage {update.name}: axis {leaf.name} cannot be run out of order: it is the time "
                f"of scan {scan.name}, in which {scan.name}[t] needs {scan.name}[t - 1]. Use a "
                "spatial axis."
            )
    first = next(at for at, leaf in enumerate(update.leaf_iter_vars) if leaf in timed)
    pieces = descendants(spatial, update.relations)
    reducing = [leaf for leaf in update.leaf_iter_vars[:first] if leaf.is_reduction]
    if not (outer := [leaf for leaf in update.leaf_iter_vars[:first] if leaf in pieces]) + reducing:
        return
    family = connected(outer, update.relations)
    if reducing or not is_only or any(axis in timed or axis.is_reduction for axis in family):
        raise ScheduleError(
            f"stage {update.name}: axis {(reducing + outer)[0].name} cannot stand outside the time "
            f"of scan {scan.name}: only a spatial axis of a scan's one update can. Reorder "
            f"{update.leaf_iter_vars[first].name} first, or write the scan with te.recurrence."
        )
    scan.relations += [each for each in update.relations if not family.isdisjoint(each.children)]
    scan.all_iter_vars += [axis for axis in update.all_iter_vars if axis in family]
    scan.leaf_iter_vars[:0] = outer
    for leaf in filter(update.iter_var_attrs.__contains__, outer):
        asked = update.iter_var_attrs[leaf]
        scan.iter_var_attrs[leaf] = replace(asked.copy(), pragma_keys=[], pragma_values=[])
        asked.iter_type, asked.prefetch_data, asked.prefetch_offset = IterVar.DataPar, [], []
