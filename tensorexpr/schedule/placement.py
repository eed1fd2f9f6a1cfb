"""Which loop each stage stands in, once groups, scans and later splits have had their say."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..ir.errors import LimitError, ScheduleError
from ..ir.limits import MAX_LOOP_DEPTH
from ..ir.node import postorder
from ..tensor.axis import IterVar
from ..tensor.compute import PlaceholderOp
from ..tensor.scan import ScanOp
from .cells import find_cells, outermost_position
from .partners import check_can_share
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
            axis = relation.children[-1] if (heir := relation.heir(axis)) is None else heir
    parent.position(axis, f"hold {stage.name}")
    return axis


def resolve_place(stage: Stage, parent: Stage, axis: IterVar) -> Place:
    return Place(parent, parent.position(moved_axis(stage, parent, axis), "attach"))


def _innermost(stage: Stage) -> Place:
    return Place(stage, len(stage.leaf_iter_vars) - 1)


def _shared_depths(schedule: Schedule, inlined: set[Stage]) -> dict[Stage, int]:
    depths = {}
    for stage in (each for each in schedule.stages if each.partner):
        assert stage.partner is not None
        other, axis = stage.partner
        owner = other if any(axis is each for each in other.all_iter_vars) else stage
        depths[stage] = resolve_place(stage, owner, axis).position + 1
        for each in (stage, other):
            check_can_share(each, stage, depths[stage], each in inlined)
    return depths


class Placement:
    """Where each stage that has loops is computed: in a `Place`, or at the root for None."""

    def __init__(self, schedule: Schedule, inlined: set[Stage]) -> None:
        self._schedule, self._inlined = schedule, inlined
        self._host_of = find_cells(schedule)
        self._readers = self._find_readers()
        self.shared = _shared_depths(schedule, inlined)
        """For each stage with a partner, how many loops it shares."""
        self._homes: dict[Stage, Place | None] = {}
        """Inlined stages have one too, which their producers go by."""
        for stage in reversed(schedule.stages):
            if not isinstance(stage.op, PlaceholderOp):
                self._homes[stage] = self._place(stage)
        self.places = {
            stage: self._joint_place(stage)
            for stage in reversed(self._homes)
            if stage not in inlined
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
            is_init = any(tensor.op is stage.origin_op for tensor in scan.op.init)
            if is_init and self._host_of.get(stage) is scan:
                raise ScheduleError(
                    f"stage {stage.name} starts scan {scan.name} but reads its state, which holds "
                    "nothing yet. Compute the init from other tensors."
                )
            return _innermost(scan)
        for placed in (stage, *enclosing_groups(stage)) if stage not in self._inlined else ():
            if placed.attach_type == AttachType.SCAN_UPDATE:
                break
            if placed.attach_stage is not None and placed.attach_ivar is not None:
                check_group(placed, placed.attach_stage)
                return resolve_place(stage, placed.attach_stage, placed.attach_ivar)
        host = self._host_of.get(stage)
        return None if host is None else self._place_of_cell(stage, host)

    def _place_of_cell(self, cell: Stage, host: Stage) -> Place:
        """The outermost loop that suits its reads and holds its readers."""
        if isinstance(host.op, ScanOp):
            return _innermost(host)
        positions = [_innermost(host).position]
        for reader in self._schedule.stages:
            if reader is host and cell in self._schedule.producers(host):
                positions.append(outermost_position(host, cell, self._host_of))
            elif reader in self._homes and cell in self._schedule.producers(reader):
                around = postorder([reader], operands=self._holder)
                homes = filter(None, map(self._homes.get, around))
                positions += [home.position for home in homes if home.stage is host]
        return Place(host, min(positions))

    def _holder(self, stage: Stage) -> list[Stage]:
        return [home.stage] if (home := self._homes.get(stage)) else []

    def _joint_place(self, stage: Stage) -> Place | None:
        """A stage with a partner stands where that does."""
        place = (home := self._homes[stage]) and self.owner(home)
        if stage.partner is None:
            return place
        joint = self._joint_place(stage.partner[0])
        if place != joint and stage.attach_type != AttachType.ROOT:
            raise ScheduleError(
                f"stage {stage.name} is computed with {stage.partner[0].name}, but they stand in "
                "different loops. Attach both to the same one, or only that stage."
            )
        return joint

    def owner(self, place: Place) -> Place:
        """The one name of a loop that several stages share."""
        while place.stage.partner and place.position < self.shared[place.stage]:
            place = Place(place.stage.partner[0], place.position)
        return place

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
        own = (self.owner(Place(place.stage, at)) for at in range(place.position + 1))
        return (*self.path(place.stage), *own)

    def legal_places(self, stage: Stage) -> list[Place]:
        """The loops that hold every reader of `stage`, within its recurrence if it has one."""
        held = [self.loops_to(_innermost(reader)) for reader in self._readers[stage]]
        places = [place for place in held[0] if all(place in x for x in held)] if held else []
        return [place for place in places if self._is_in_its_step(stage, self.loops_to(place))]

    def _legal_text(self, stage: Stage) -> str:
        return "; ".join(["compute_root()", *map(str, self.legal_places(stage))])

    def _is_in_its_step(self, stage: Stage, path: tuple[Place, ...]) -> bool:
        host = self._host_of.get(stage)
        if host is None or isinstance(host.op, ScanOp):
            return host is None or _innermost(host) in path
        return any(place.stage is host for place in path)

    def _check(self, stage: Stage) -> None:
        place, path, scan = self.places[stage], self.path(stage), self._host_of.get(stage)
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
            if place not in self.loops_to(_innermost(reader)):
                if stage.attach_type == AttachType.SCAN_UPDATE and (owner := stage.attach_stage):
                    inits = owner.op.init if isinstance(owner.op, ScanOp) else ()
                    if isinstance(reader.op, ScanOp) or any(t.op is stage.origin_op for t in inits):
                        continue  # freezing the schedule gives the scan a copy of its own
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
