"""Bound inference: each stage's region, box, loop ranges and buffer, consumers first."""

from __future__ import annotations

from dataclasses import replace

from ..schedule.plan import Plan, Step
from ..tensor.compute import ComputeOp
from ..tensor.extern import ExternOp
from . import legality
from .boxes import box_hull, box_of, box_points
from .domains import Domains
from .frames import frame_of, whole_box
from .layouts import box_layout, smallest_layout
from .needs import Needs
from .proofs import Findings, ReadProofs
from .region import Box, Layout, Region, StageBounds
from .sliding import Slide, slide


class Bounds:
    """Everything that is inferred and proven of a plan. Making it inlines the plan's steps."""

    def __init__(self, plan: Plan, checked: bool = True) -> None:
        self.plan, self.domains, self.findings = plan, Domains(plan), Findings()
        self.space = self.domains.space
        proofs = ReadProofs(self.domains, self.findings, checked)
        for step in plan.steps:  # before inlining, which must not make a bad read look good
            proofs.prove(step)
        plan.inline()
        self.needs = Needs(self.domains)
        for step in reversed(plan.steps):
            legality.check_read_order(self.needs, step)
            self.needs.bounds[step] = self._infer(step)
        for step in plan.steps:
            legality.check_step(self.domains, self.needs, self.findings, step)

    def __getitem__(self, step: Step) -> StageBounds:
        return self.needs.bounds[step]

    def _infer(self, step: Step) -> StageBounds:
        space, is_compute = self.space, isinstance(step.op, ComputeOp)
        shape = self.plan.shape(step.tensors[0]) if is_compute else ()
        layout: Layout | None = None
        follows_readers_to, note = len(step.path), ""
        if step.is_whole and step.place is None:
            region, box = Region(self.domains.declared(step)), whole_box(shape)
        else:
            region = self.needs.needed(step, step.place)
            box = box_of(space, region, step.point, shape)
            if step.computes_box:
                region = self._filled(step, region, box)
            if region.reason or step.computes_box:
                follows_readers_to = 0
            if self._has_own_layout(step):
                slid = (
                    None if step.store_depth is None else slide(space, step, region.points, shape)
                )
                if isinstance(slid, Slide):
                    region, layout = Region(slid.new_points, region.reason), slid.layout
                    box = box_of(space, region, step.point, shape)
                    follows_readers_to = min(follows_readers_to, slid.depth + 1)
                else:
                    layout, note = self._layout(step, region, box), slid or ""
        hull = box_hull(box, step.point)
        # The box's origin may be a variable that isl sees nothing of.
        region = replace(
            region, points=region.points.intersect(box_points(space, box, step.point)), hull=hull
        )
        frame = frame_of(space, step, region, box)
        return StageBounds(step, region, box, frame, layout, follows_readers_to, note)

    def _has_own_layout(self, step: Step) -> bool:
        in_scan = any(tensor in self.plan.stored_in for tensor in step.tensors)
        is_argument = not set(self.plan.args).isdisjoint(step.tensors)
        is_extern_input = any(isinstance(user.op, ExternOp) for user in self._users(step))
        return isinstance(step.op, ComputeOp) and not (in_scan or is_argument or is_extern_input)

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
