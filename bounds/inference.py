"""Bound inference: each stage's region, box, loop ranges and buffer, consumers first."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from ..ir.errors import ScheduleError
from ..ir.node import rewrite
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.frozen.stage import LoweredStage
from ..tensor.tensor import Tensor
from .checks import legality, overflow
from .checks.deferred_checks import defer_checks
from .checks.order import check_recurrence
from .checks.proofs import Findings, ReadProofs
from .infer.boxes import box_hull, box_of, box_points, filled_box, whole_box
from .infer.domains import Domains
from .infer.layouts import box_layout, smallest_layout
from .infer.loop_ranges import loop_ranges_of
from .infer.region import Box, BufferLayout, Region, StageBounds
from .infer.required import RequiredRegions
from .infer.sliding import CannotSlide, InUse, slide
from .infer.stage_reads import StageReads
from .order.closure import Closure
from .order.dependences import Dependences
from .order.folding import recurrence_layout
from .order.in_place import in_place_pairs
from .sets.operations import Set, TooHard


def recurrences_of(domains: Domains, required: RequiredRegions) -> dict[LoweredStage, Closure]:
    """Each recurrence's dependences, which `required` follows from now on."""
    found = {}
    for stage in (each for each in domains.schedule.stages if each.states):
        required.closures[stage] = found[stage] = Closure(Dependences(domains, required, stage))
    return found


class Bounds:
    """Everything that is inferred and proven of a schedule. Making it inlines stages."""

    def __init__(self, schedule: FrozenSchedule, checked: bool = True) -> None:
        self.schedule, self.domains, self.findings = schedule, Domains(schedule), Findings()
        self.space = self.domains.space
        self.size_tests = [
            test for stage in schedule.stages for test in overflow.size_tests(schedule, stage)
        ]
        proofs = ReadProofs(self.domains, self.findings, checked)
        for stage in schedule.stages:  # before inlining, which must not make a bad read look good
            proofs.prove(stage)
        schedule.inline()
        for stage in (each for each in schedule.stages if not each.is_tensorized):
            if any(not value.symbols.isdisjoint(("==", "!=")) for value in stage.body):
                rule = StageReads(self.domains, stage).one_sided
                stage.body = tuple(rewrite(value, rule, only=("==", "!=")) for value in stage.body)
        self.idle_sides = overflow.idle_sides(schedule)
        self._whole: set[LoweredStage] = set()
        """The recurrences whose cells read more than the dependences say."""
        self._directed: set[LoweredStage] = set()
        """The recurrences whose backward axes have been reversed."""
        self._infer_all()
        if defer_checks(schedule, self.required):  # which may change the ranges of reductions
            self._infer_all()
        while overrun := set(filter(self._cells_may_overrun, self.recurrences)):
            self._whole |= overrun
            self._infer_all()
        self.findings.diagnostics += self._order_findings.diagnostics
        self.findings.preconditions += self._order_findings.preconditions
        for stage in schedule.stages:
            legality.check_stage(self.domains, self.required, self.findings, stage)

    def __getitem__(self, stage: LoweredStage) -> StageBounds:
        return self.required.bounds[stage]

    @cached_property
    def in_place(self) -> list[tuple[Tensor, Tensor]]:
        """Each output with each input whose array it may be."""
        return list(in_place_pairs(self.domains, self.required))

    def _infer_all(self) -> None:
        self.required, self._order_findings = RequiredRegions(self.domains), Findings()
        self.recurrences = recurrences_of(self.domains, self.required)
        for stage in (each for each in self.recurrences if each not in self._directed):
            self._directed.add(stage)
            for axis in self.recurrences[stage].dependences.backward:
                stage.run_backward(axis)
        for stage in reversed(self.schedule.stages):
            legality.check_read_order(self.required, stage)
            bounds = self._infer(stage)
            self.required.bounds[stage] = self._ordered(bounds) if stage.states else bounds

    def repeats(self, stage: LoweredStage) -> int:
        """In how many turns of the recurrences around it a stage is computed."""
        count = 1
        for host in dict.fromkeys(loop.stage for loop in stage.path):
            turns = self[host].turns
            if turns and stage.depth_in(host) > turns.shared:
                outermost = next(
                    each
                    for each in (*(loop.stage for loop in stage.path), stage)
                    if each.place and each.place.stage is host
                )
                served = self.recurrences[host].dependences.served[outermost]
                count *= max(len({turns.of_tensors[at] for at in served}), 1)
        return count

    def _infer(self, stage: LoweredStage) -> StageBounds:
        region, box = self._required(stage)
        if region.reason:
            region = self.required.within_step(stage, region)
        elif self.repeats(stage) > 1:
            reason = "the tensors of a recurrence take turns, and each computes it"
            region = replace(region, reason=reason)
        follows_readers_to = 0 if region.reason or stage.computes_box else len(stage.path)
        if not self._has_own_layout(stage):
            return self._with_loop_ranges(stage, region, box, None, follows_readers_to)
        note = ""
        if stage.store_depth is not None:
            try:
                return self._sliding(stage, region, follows_readers_to)
            except CannotSlide as why:
                note = str(why)
        layout = None if stage.states else self._layout(stage, region, box)
        bounds = self._with_loop_ranges(stage, region, box, layout, follows_readers_to)
        return replace(bounds, reuse_note=note)

    def _ordered(self, bounds: StageBounds) -> StageBounds:
        """A recurrence's buffer depends on the order of its loops."""
        stage, dependences = bounds.stage, self.recurrences[bounds.stage].dependences
        bounds = replace(bounds, turns=check_recurrence(dependences, self._order_findings, bounds))
        if bounds.layout is not None or not self._has_own_layout(stage):
            return bounds
        layout = plain = box_layout(stage, bounds.box)
        if bounds.turns is not None and not self._meets_intrinsic(stage):
            layout = recurrence_layout(dependences, bounds, may_fold=stage not in self._whole)
        if bounds.turns and bounds.reuse_note and set(layout.shape) == set(plain.shape):
            self._order_findings.diagnostics.append(
                ScheduleError(
                    f"stage {stage.name} cannot keep less than all its steps: {bounds.reuse_note}. "
                    "Attach it with compute_at to the loop of its reader that goes through the "
                    "steps, or drop rolling_buffer and store_at."
                )
            )
        return replace(bounds, layout=layout)

    def _cells_may_overrun(self, stage: LoweredStage) -> bool:
        """Whether a cell that is not exact might leave the recurrence's buffer."""
        inside = [s for s in self.schedule.stages if s.depth_in(stage) and s is not stage]
        is_safe = stage in self._whole or not self._has_own_layout(stage)
        if is_safe or not any(self[each].region.reason for each in inside):
            return False
        space, domains, required = self.space, self.domains, self.required
        parts = [
            t for t in self.schedule.stored_in if self.schedule.holder(t) in set(stage.tensors)
        ]
        try:
            with space.budget():
                held = required.needed(stage, stage.place).points
                for tensor in parts:
                    writer, element = self.schedule.stage_of.get(tensor), domains.element(tensor)
                    used = [required.computed(writer, stage.place)] if writer else []
                    for each in used or required.read(tensor, stage.place):
                        points = space.without(each.points, element[len(stage.point) :])
                        points = space.renamed(points, element[: len(stage.point)], stage.point)
                        if not domains.sizes.is_empty(space.defined(points).subtract(held)):
                            return True
        except TooHard:
            return True
        return False

    def _required(self, stage: LoweredStage) -> tuple[Region, Box]:
        """What must be in the stage's buffer after each iteration, and the box around that."""
        whole = whole_box(stage)
        if stage.is_whole and stage.place is None:
            return Region(self.domains.declared(stage)), whole
        region = self.required.at_place(stage)
        if stage in self._whole:
            points = self.space.without(region.points, stage.point) & self.domains.declared(stage)
            reason = "a stage in its loops is not exact, and may read any of it"
            return Region(points, reason), whole
        box = box_of(self.space, region, stage.point, whole)
        if stage.source.origin_op in self.schedule.vast:
            legality.check_size(stage, box)
        if not stage.computes_box or stage.is_extern:
            return region, box
        filled = self._filled(stage, region, box)
        if stage.states and filled is not region:
            filled = replace(self.required.closed(stage, filled), kept=region.kept)
            box = box_of(self.space, filled, stage.point, whole)
        return filled, box

    def _sliding(
        self, stage: LoweredStage, required: Region, follows_readers_to: int
    ) -> StageBounds:
        if loop := self.required.uncertain_loop(stage.path):
            raise CannotSlide(f"it is not known which iterations of {loop} run")
        for loop in (each for each in stage.path if len(each.stage.states) > 1 and each.stage.body):
            raise CannotSlide(f"the tensors of {loop.stage.name} may each run {loop.axis.name}")
        slid = slide(self.space, stage, required.points, self._in_use(stage, required))
        new = Region(slid.new_points, required.reason)
        box = box_of(self.space, new, stage.point, whole_box(stage))
        return self._with_loop_ranges(
            stage, new, box, slid.layout, min(follows_readers_to, slid.depth + 1)
        )

    def _in_use(self, stage: LoweredStage, required: Region) -> InUse | None:
        """A recurrence touches only the latest of the points that it depends on."""
        if (kept := required.kept) is None:
            return None

        def in_use(new: Set) -> Set:
            return kept.union(new).union(self.recurrences[stage].read_by(new))

        return in_use

    def _with_loop_ranges(
        self,
        stage: LoweredStage,
        region: Region,
        box: Box,
        layout: BufferLayout | None,
        follows_readers_to: int,
    ) -> StageBounds:
        # The box's origin may be a variable that isl sees nothing of.
        points = region.points.intersect(box_points(self.space, box, stage.point))
        added = frozenset(self.space.terms_of(points)) - set(self.space.terms_of(region.points))
        names = added.intersection(self.space.definitions)
        region = replace(region, points=points, hull=box_hull(box, stage.point))
        if self.domains.sizes:  # the cases of one dimension must not reach the loops of another
            self.domains.sizes.add(*box.extents)
        loop_ranges = loop_ranges_of(self.space, stage, region, box)
        return StageBounds(stage, region, box, loop_ranges, layout, follows_readers_to, names)

    def _has_own_layout(self, stage: LoweredStage) -> bool:
        in_scan = any(tensor in self.schedule.stored_in for tensor in stage.tensors)
        is_whole = stage.is_whole and (
            stage.place is None or not set(self.schedule.args).isdisjoint(stage.tensors)
        )
        return not (in_scan or is_whole or any(user.is_extern for user in self._users(stage)))

    def _users(self, stage: LoweredStage) -> list[LoweredStage]:
        parts = [] if stage.body else map(self.schedule.stage_of.get, stage.op.input_tensors)
        readers = self.required.stages_reading((*stage.tensors, *stage.states))
        return [stage, *readers, *filter(None, parts if stage.states else ())]

    def _meets_intrinsic(self, stage: LoweredStage) -> bool:
        return any(user.is_tensorized for user in self._users(stage))

    def _layout(self, stage: LoweredStage, region: Region, box: Box) -> BufferLayout:
        if self._meets_intrinsic(stage):
            return box_layout(stage, box)
        return smallest_layout(self.space, stage, region, box)

    def _filled(self, stage: LoweredStage, region: Region, box: Box) -> Region:
        """The region's box, cut to the tensor, in each iteration that needs any of it."""
        points = filled_box(self.space, region.points, box, stage.point)
        points = points.intersect(self.domains.valid_points(stage)).compute_divs().coalesce()
        space, is_empty = self.space, self.domains.sizes.is_empty
        if space.attempt(lambda: is_empty(space.defined(points).subtract(region.points))):
            return region
        return Region(points, region.reason or "compute_box() asks for the box")
