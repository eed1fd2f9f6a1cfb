"""Bound inference: each stage's region, box, loop ranges and buffer, consumers first."""

from __future__ import annotations

from dataclasses import replace

from ..ir.expr import Expr
from ..schedule.plan import Plan, Step
from ..tensor.compute import ComputeOp
from ..tensor.extern import ExternOp
from . import legality, overflow
from .boxes import box_hull, box_of, box_points
from .deferred_checks import defer_checks
from .domains import Domains
from .frames import frame_of, whole_box
from .layouts import box_layout, smallest_layout
from .needs import Needs
from .proofs import Findings, ReadProofs
from .region import Box, Layout, Region, StageBounds
from .sliding import CannotSlide, slide


class Bounds:
    """Everything that is inferred and proven of a plan. Making it inlines the plan's steps."""

    def __init__(self, plan: Plan, checked: bool = True) -> None:
        self.plan, self.domains, self.findings = plan, Domains(plan), Findings()
        self.space = self.domains.space
        self.size_tests = [test for step in plan.steps for test in overflow.size_tests(plan, step)]
        proofs = ReadProofs(self.domains, self.findings, checked)
        for step in plan.steps:  # before inlining, which must not make a bad read look good
            proofs.prove(step)
        plan.inline()
        self.idle_sides = overflow.idle_sides(plan)
        self._infer_all()
        if defer_checks(plan, self.needs):  # which may change the ranges of reductions
            self._infer_all()
        for step in plan.steps:
            legality.check_step(self.domains, self.needs, self.findings, step)

    def __getitem__(self, step: Step) -> StageBounds:
        return self.needs.bounds[step]

    def _infer_all(self) -> None:
        self.needs = Needs(self.domains)
        for step in reversed(self.plan.steps):
            legality.check_read_order(self.needs, step)
            self.needs.bounds[step] = self._infer(step)

    def _infer(self, step: Step) -> StageBounds:
        region, box = self._wanted(step)
        follows_readers_to = 0 if region.reason or step.computes_box else len(step.path)
        if not self._has_own_layout(step):
            return self._framed(step, region, box, None, follows_readers_to)
        note = ""
        if step.store_depth is not None:
            try:
                return self._sliding(step, region, follows_readers_to)
            except CannotSlide as why:
                note = str(why)
        layout = self._layout(step, region, box)
        return replace(self._framed(step, region, box, layout, follows_readers_to), reuse_note=note)

    def _wanted(self, step: Step) -> tuple[Region, Box]:
        """What must be in the step's buffer after each iteration, and the box around that."""
        if step.is_whole and step.place is None:
            return Region(self.domains.declared(step)), whole_box(self._shape(step))
        region = self.needs.wanted(step)
        box = box_of(self.space, region, step.point, self._shape(step))
        return self._filled(step, region, box) if step.computes_box else region, box

    def _sliding(self, step: Step, wanted: Region, follows_readers_to: int) -> StageBounds:
        if loop := self.needs.uncertain_loop(step.path):
            raise CannotSlide(f"it is not known which iterations of {loop} run")
        slid = slide(self.space, step, wanted.points, self._shape(step))
        new = Region(slid.new_points, wanted.reason)
        box = box_of(self.space, new, step.point, self._shape(step))
        return self._framed(step, new, box, slid.layout, min(follows_readers_to, slid.depth + 1))

    def _framed(
        self, step: Step, region: Region, box: Box, layout: Layout | None, follows_readers_to: int
    ) -> StageBounds:
        # The box's origin may be a variable that isl sees nothing of.
        points = region.points.intersect(box_points(self.space, box, step.point))
        added = frozenset(self.space.terms_of(points)) - set(self.space.terms_of(region.points))
        names = added.intersection(self.space.definitions)
        region = replace(region, points=points, hull=box_hull(box, step.point))
        frame = frame_of(self.space, step, region, box)
        return StageBounds(step, region, box, frame, layout, follows_readers_to, names)

    def _shape(self, step: Step) -> tuple[Expr, ...]:
        """A scan or an extern is one point."""
        return self.plan.shape(step.tensors[0]) if isinstance(step.op, ComputeOp) else ()

    def _has_own_layout(self, step: Step) -> bool:
        in_scan = any(tensor in self.plan.stored_in for tensor in step.tensors)
        is_whole = step.is_whole and (
            step.place is None or not set(self.plan.args).isdisjoint(step.tensors)
        )
        is_extern_input = any(isinstance(user.op, ExternOp) for user in self._users(step))
        return isinstance(step.op, ComputeOp) and not (in_scan or is_whole or is_extern_input)

    def _users(self, step: Step) -> list[Step]:
        return [step, *(reader for t in step.tensors for reader, _ in self.needs.readers[t])]

    def _layout(self, step: Step, region: Region, box: Box) -> Layout:
        if any(user.is_tensorized for user in self._users(step)):
            return box_layout(step, box)
        return smallest_layout(self.space, step, region, box)

    def _filled(self, step: Step, region: Region, box: Box) -> Region:
        """The region's box, cut to the tensor, in each iteration that needs any of it."""
        if not isinstance(step.op, ComputeOp):
            return region
        points = self.space.without(region.points, step.point)
        points = points.intersect(box_points(self.space, box, step.point))
        points = points.intersect(self.domains.valid(step.tensors[0])).compute_divs().coalesce()
        is_same = self.space.defined(points).is_subset(region.points)
        return (
            region if is_same else Region(points, region.reason or "compute_box() asks for the box")
        )
