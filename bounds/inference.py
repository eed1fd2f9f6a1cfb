"""Bound inference: each stage's region, box, loop ranges and buffer, consumers first."""

from __future__ import annotations

from dataclasses import replace

from ..ir.expr import Expr
from ..schedule.frozen.schedule import FrozenSchedule, LoweredStage
from ..tensor.compute import ComputeOp
from ..tensor.extern import ExternOp
from .checks import legality, overflow
from .checks.deferred_checks import defer_checks
from .checks.proofs import Findings, ReadProofs
from .infer.boxes import box_hull, box_of, box_points, filled_box
from .infer.domains import Domains
from .infer.layouts import box_layout, smallest_layout
from .infer.loop_ranges import loop_ranges_of, whole_box
from .infer.region import Box, BufferLayout, Region, StageBounds
from .infer.required import RequiredRegions
from .infer.sliding import CannotSlide, slide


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
        self.idle_sides = overflow.idle_sides(schedule)
        self._infer_all()
        if defer_checks(schedule, self.required):  # which may change the ranges of reductions
            self._infer_all()
        for stage in schedule.stages:
            legality.check_stage(self.domains, self.required, self.findings, stage)

    def __getitem__(self, stage: LoweredStage) -> StageBounds:
        return self.required.bounds[stage]

    def _infer_all(self) -> None:
        self.required = RequiredRegions(self.domains)
        for stage in reversed(self.schedule.stages):
            legality.check_read_order(self.required, stage)
            self.required.bounds[stage] = self._infer(stage)

    def _infer(self, stage: LoweredStage) -> StageBounds:
        region, box = self._required(stage)
        follows_readers_to = 0 if region.reason or stage.computes_box else len(stage.path)
        if not self._has_own_layout(stage):
            return self._with_loop_ranges(stage, region, box, None, follows_readers_to)
        note = ""
        if stage.store_depth is not None:
            try:
                return self._sliding(stage, region, follows_readers_to)
            except CannotSlide as why:
                note = str(why)
        layout = self._layout(stage, region, box)
        return replace(
            self._with_loop_ranges(stage, region, box, layout, follows_readers_to), reuse_note=note
        )

    def _required(self, stage: LoweredStage) -> tuple[Region, Box]:
        """What must be in the stage's buffer after each iteration, and the box around that."""
        if stage.is_whole and stage.place is None:
            return Region(self.domains.declared(stage)), whole_box(self._shape(stage))
        region = self.required.at_place(stage)
        box = box_of(self.space, region, stage.point, self._shape(stage))
        return self._filled(stage, region, box) if stage.computes_box else region, box

    def _sliding(
        self, stage: LoweredStage, required: Region, follows_readers_to: int
    ) -> StageBounds:
        if loop := self.required.uncertain_loop(stage.path):
            raise CannotSlide(f"it is not known which iterations of {loop} run")
        slid = slide(self.space, stage, required.points, self._shape(stage))
        new = Region(slid.new_points, required.reason)
        box = box_of(self.space, new, stage.point, self._shape(stage))
        return self._with_loop_ranges(
            stage, new, box, slid.layout, min(follows_readers_to, slid.depth + 1)
        )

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

    def _shape(self, stage: LoweredStage) -> tuple[Expr, ...]:
        """A scan or an extern is one point."""
        return self.schedule.shape(stage.tensors[0]) if isinstance(stage.op, ComputeOp) else ()

    def _has_own_layout(self, stage: LoweredStage) -> bool:
        in_scan = any(tensor in self.schedule.stored_in for tensor in stage.tensors)
        is_whole = stage.is_whole and (
            stage.place is None or not set(self.schedule.args).isdisjoint(stage.tensors)
        )
        is_extern_input = any(isinstance(user.op, ExternOp) for user in self._users(stage))
        return isinstance(stage.op, ComputeOp) and not (in_scan or is_whole or is_extern_input)

    def _users(self, stage: LoweredStage) -> list[LoweredStage]:
        return [stage, *(reader for t in stage.tensors for reader, _ in self.required.readers[t])]

    def _layout(self, stage: LoweredStage, region: Region, box: Box) -> BufferLayout:
        if any(user.is_tensorized for user in self._users(stage)):
            return box_layout(stage, box)
        return smallest_layout(self.space, stage, region, box)

    def _filled(self, stage: LoweredStage, region: Region, box: Box) -> Region:
        """The region's box, cut to the tensor, in each iteration that needs any of it."""
        if not isinstance(stage.op, ComputeOp):
            return region
        points = filled_box(self.space, region.points, box, stage.point)
        points = points.intersect(self.domains.valid(stage.tensors[0])).compute_divs().coalesce()
        is_same = self.domains.sizes.is_empty(self.space.defined(points).subtract(region.points))
        return (
            region if is_same else Region(points, region.reason or "compute_box() asks for the box")
        )
