"""Which loop each stage stands in, once groups, scans and later splits have had their say."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..ir.errors import LimitError, ScheduleError
from ..ir.limits import MAX_LOOP_DEPTH
from ..tensor.axis import IterVar
from ..tensor.compute import PlaceholderOp
from ..tensor.scan import ScanOp
from .relations import Fuse
from .stage import AttachType, Stage, check_group, enclosing_groups, outside_scan_error

if TYPE_CHECKING:
    from .schedule import Schedule


class Place(NamedTuple):
    """The body of the loop at `position` among a stage's loops."""

    stage: Stage
    position: int

    def __str__(self) -> str:
        return f"axis {self.stage.leaf_iter_vars[self.position].name} of {self.stage.name}"


def moved_axis(stage: Stage, parent: Stage, axis: IterVar) -> IterVar:
    """The loop of `parent` that `axis` has become since `stage` was attached to it."""
    for relation in parent.relations:
        if any(axis is each for each in relation.parents):
            if isinstance(relation, Fuse) and axis is relation.outer:
                raise ScheduleError(
                    f"stage {stage.name} is attached to axis {axis.name} of {parent.name}, which "
                    f"was then fused with the loop inside it. Attach it to {relation.fused.name}, "
                    "or to a piece of that."
                )
            axis = relation.children[-1]
    parent.position(axis, f"hold {stage.name}")
    return axis


def resolve_place(stage: Stage, parent: Stage, axis: IterVar) -> Place:
    return Place(parent, parent.position(moved_axis(stage, parent, axis), "attach"))


def find_cells(schedule: Schedule) -> dict[Stage, Stage]:
    """For each stage that depends on the state of a scan, the innermost such scan."""
    scans = {stage: stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)}
    open_scans: dict[Stage, set[Stage]] = {
        schedule[state]: {scan}
        for scan, op in scans.items()
        for state in op.state_placeholder
        if state in schedule
    }
    for stage in schedule.stages if scans else ():
        inherited = (open_scans.get(producer, ()) for producer in schedule.producers(stage))
        open_scans[stage] = open_scans.get(stage, set()).union(*inherited) - {stage}
    return {
        stage: min(around, key=list(scans).index) for stage, around in open_scans.items() if around
    }


class Placement:
    """Where each stage that has loops is computed: in a `Place`, or at the root for None."""

    def __init__(self, schedule: Schedule, inlined: set[Stage]) -> None:
        self._schedule, self._inlined = schedule, inlined
        self._scan_of = find_cells(schedule)
        self._readers = self._find_readers()
        self.places = {
            stage: self._place(stage)
            for stage in schedule.stages
            if stage not in inlined and not isinstance(stage.op, PlaceholderOp)
        }
        self._paths: dict[Stage, tuple[Place, ...]] = {}
        for stage in reversed(self.places):
            self._check(stage)

    def _find_readers(self) -> dict[Stage, dict[Stage, None]]:
        """The stages with loops that read each stage, seeing through inlined ones."""
        readers: dict[Stage, dict[Stage, None]] = {stage: {} for stage in self._schedule.stages}
        for stage in reversed(self._schedule.stages):
            for producer in self._schedule.producers(stage):
                readers[producer] |= readers[stage] if stage in self._inlined else {stage: None}
        return readers

    def _place(self, stage: Stage) -> Place | None:
        scan = stage.attach_stage
        if stage.attach_type == AttachType.SCAN_UPDATE and scan and isinstance(scan.op, ScanOp):
            if any(tensor.op is stage.origin_op for tensor in scan.op.update):
                return Place(scan, len(scan.leaf_iter_vars) - 1)
            if self._scan_of.get(stage) is scan:
                raise ScheduleError(
                    f"stage {stage.name} starts scan {scan.name} but reads its state, which holds "
                    "nothing yet. Compute the init from other tensors."
                )
            return self._place(scan)
        for placed in (stage, *enclosing_groups(stage)):
            if placed.attach_type == AttachType.SCAN_UPDATE:
                break
            if placed.attach_stage is not None and placed.attach_ivar is not None:
                check_group(placed, placed.attach_stage)
                return resolve_place(stage, placed.attach_stage, placed.attach_ivar)
        scan = self._scan_of.get(stage)
        return None if scan is None else Place(scan, len(scan.leaf_iter_vars) - 1)

    def path(self, stage: Stage) -> tuple[Place, ...]:
        """The loops around a stage, the outermost first."""
        chain: list[Stage] = []
        current: Stage | None = stage
        while current is not None and current not in self._paths:
            if current in chain:
                names = " inside ".join(each.name for each in (*chain, current))
                raise ScheduleError(
                    f"stage {stage.name} cannot be placed: the attachments form a cycle, {names}. "
                    "Attach each stage to a stage that reads it."
                )
            if current not in self.places:
                is_settled = all(reader in self._paths for reader in self._readers[chain[-1]])
                places = f". Legal places: {self._legal_text(chain[-1])}" if is_settled else ""
                raise ScheduleError(
                    f"stage {chain[-1].name} is attached to {current.name}, which is inlined and "
                    f"has no loops. Attach it to a stage that reads {current.name}{places}."
                )
            chain.append(current)
            place = self.places[current]
            current = place.stage if place else None
        for each in reversed(chain):
            place = self.places[each]
            self._paths[each] = self.loops_to(place) if place else ()
            if len(self._paths[each]) + len(each.leaf_iter_vars) > MAX_LOOP_DEPTH:
                raise LimitError(
                    f"stage {each.name} stands in more than {MAX_LOOP_DEPTH} loops, which is the "
                    "limit. Attach several stages to one loop, or compute some at the root."
                )
        return self._paths[stage]

    def loops_to(self, place: Place) -> tuple[Place, ...]:
        own = (Place(place.stage, position) for position in range(place.position + 1))
        return (*self.path(place.stage), *own)

    def legal_places(self, stage: Stage) -> list[Place]:
        """The loops that hold every reader of `stage`, within a step of its scan if it has one."""
        held = [
            self.loops_to(Place(reader, len(reader.leaf_iter_vars) - 1))
            for reader in self._readers[stage]
        ]
        places = [place for place in held[0] if all(place in x for x in held)] if held else []
        return [place for place in places if self._is_in_its_step(stage, self.loops_to(place))]

    def _legal_text(self, stage: Stage) -> str:
        return "; ".join(["compute_root()", *map(str, self.legal_places(stage))])

    def _is_in_its_step(self, stage: Stage, path: tuple[Place, ...]) -> bool:
        scan = self._scan_of.get(stage)
        return scan is None or Place(scan, len(scan.leaf_iter_vars) - 1) in path

    def _check(self, stage: Stage) -> None:
        place, path, scan = self.places[stage], self.path(stage), self._scan_of.get(stage)
        if scan is not None and not self._is_in_its_step(stage, path):
            raise outside_scan_error(stage, scan)
        if place is None:
            return
        if stage.is_output and scan is not None:
            raise ScheduleError(
                f"stage {stage.name} depends on the state of scan {scan.name} but is no part of "
                f"its update, and a state has values only while its scan runs. Read the result "
                f"{scan.name} instead, and give each scan a state of its own."
            )
        if stage.is_output:
            raise ScheduleError(
                f"stage {stage.name} is an output, so it cannot be computed inside {place}. "
                "Leave it at the root, and attach a stage from s.cache_write to it instead."
            )
        for reader in self._readers[stage]:
            if reader is not place.stage and place not in self.path(reader):
                if stage.attach_type == AttachType.SCAN_UPDATE and (owner := stage.attach_stage):
                    raise ScheduleError(
                        f"stage {stage.name} is part of scan {owner.name}, so it is computed "
                        f"inside {place}, but {reader.name} reads it outside that loop. Read the "
                        f"result {owner.name} instead."
                    )
                reads = "reads it" if len(self._readers[stage]) > 1 else "is its reader and stands"
                raise ScheduleError(
                    f"stage {stage.name} cannot be computed inside {place}: {reader.name} {reads} "
                    f"outside that loop. Attach {reader.name} there too, or choose a legal place "
                    f"for {stage.name}: {self._legal_text(stage)}."
                )
