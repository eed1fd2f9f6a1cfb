"""The proofs that depend on the schedule: no race, and every value written before it is read."""

from __future__ import annotations

import math

from ...ir.arith.polynomial import normalize, terms
from ...ir.errors import ScheduleError
from ...ir.expr import Const, Expr, mentions
from ...schedule.axis_tree import ancestors, descendants
from ...schedule.frozen.stage import Loop, LoweredStage
from ...schedule.relations import Split
from ...tensor.scan import ScanOp
from ...tensor.shapeless import MAX_ELEMENTS
from ..infer.domains import Domains
from ..infer.region import Box
from ..infer.required import RUNS_WHOLE, RequiredRegions
from ..order.scatters import scattering_depth
from ..sets.operations import Set
from ..sets.space import Space
from .order import check_scatter
from .proofs import Findings, require


def check_read_order(required: RequiredRegions, stage: LoweredStage) -> None:
    """A start value, or an end of a range, is read before the loops that it belongs to."""
    place = stage.place
    if place is None:
        return
    if place.stage.scatter is not None and place.position >= scattering_depth(place.stage):
        raise ScheduleError(
            f"stage {stage.name} cannot be computed inside {place}: that loop only copies the "
            "scatter's base. Attach it to a loop over the domain, or to one outside those."
        )
    for reader, access in (each for tensor in stage.tensors for each in required.readers[tensor]):
        if place.stage is not reader or access.before is None:
            continue
        pieces = descendants([access.before], reader.relations)
        first = next(loop for loop in reader.loops if loop.axis in pieces)
        if first.position <= place.position:
            raise ScheduleError(
                f"stage {stage.name} cannot be computed inside {place}: {reader.name} reads it for "
                f"a start value or a range, before loop {first.axis.name} begins. Attach it "
                "outside that loop, or use compute_root."
            )


def check_stage(
    domains: Domains, required: RequiredRegions, findings: Findings, stage: LoweredStage
) -> None:
    for loop in stage.loops if stage.scatter is None else ():
        if loop.kind == "parallel" and loop.axis.is_reduction:
            findings.diagnostics.append(
                ScheduleError(
                    f"stage {stage.name}: axis {loop.axis.name} cannot be parallel: it is a "
                    f"reduction, so threads would race on one element of {stage.name}. Use "
                    "s.rfactor on it and parallelize the new stage, or parallelize an output axis."
                )
            )
        if loop.kind == "vectorized" and loop.axis.is_reduction:
            _check_lanes_agree(findings, stage, loop)
    _check_unpredicated_splits(domains, required, findings, stage)
    if isinstance(stage.op, ScanOp):
        _check_parts(domains, required, stage, stage.op)
    if stage.scatter is not None:
        check_scatter(domains, findings, required.bounds[stage])
    if stage.is_whole and stage.place is not None:
        _check_cover(domains, required, findings, stage)
        for loop in stage.path:
            if loop.kind in ("parallel", "vectorized"):
                _check_disjoint(domains.space, required, findings, stage, loop)


def _check_lanes_agree(findings: Findings, stage: LoweredStage, loop: Loop) -> None:
    """The lanes of a reduction must update the same elements, for their results to be joined."""
    if (reduction := stage.reduction) is None:
        return
    inner = ancestors(stage.leaves[loop.position + 1 :], stage.relations)
    for axis in (each for each in stage.axes if each in inner):
        limits = (*reduction.starts, *reduction.stops, reduction.condition)
        if any(mentions(limit, stage.coordinates[axis]) for limit in limits):
            findings.diagnostics.append(
                ScheduleError(
                    f"stage {stage.name}: axis {loop.axis.name} cannot be vectorized outside axis "
                    f"{axis.name}, on which the reduction's range or where= depends: lanes would "
                    f"race on elements of {stage.name}. Reorder {loop.axis.name} inside it."
                )
            )


def _refuse(domains: Domains, findings: Findings, bad: Set, text: str) -> None:
    """Refuses now, or on entry if only some sizes are `bad`."""
    space = domains.space
    bad = space.eliminate(bad.intersect(domains.assumed), lambda term: not space.is_invariant(term))
    if bad.is_empty():
        return
    if domains.ordinary_sizes().is_subset(bad):
        findings.diagnostics.append(ScheduleError(text))
    else:
        require(domains, findings, bad, "value", text)


def _check_unpredicated_splits(
    domains: Domains, required: RequiredRegions, findings: Findings, stage: LoweredStage
) -> None:
    tree = required.bounds[stage].loop_ranges.tree
    for split in stage.relations:
        if isinstance(split, Split) and split.disable_predication and not split.divides(tree):
            extent, size = tree.extent(split.parent), tree.extent(split.inner)
            uneven = domains.space.where(normalize(tree.extent(split.outer) * size != extent))
            text = (
                f"stage {stage.name}: axis {split.parent.name} is split with disable_predication, "
                f"but {size} does not divide its extent {extent}. Drop disable_predication: full "
                "tiles have no guard anyway."
            )
            _refuse(domains, findings, uneven, text)


def _check_cover(
    domains: Domains, required: RequiredRegions, findings: Findings, stage: LoweredStage
) -> None:
    written = required.computed(stage, None)
    missed = domains.declared(stage).subtract(written.points)
    if written.reason not in ("", RUNS_WHOLE) or required.uncertain_loop(stage.path):
        missed = domains.declared(stage)  # an estimate from above proves nothing
    text = (
        f"stage {stage.name} is an argument, so all of it must be computed, but inside "
        f"{stage.place} it is computed only where that loop reads it. "
        "Use compute_root, or drop it from args."
    )
    _refuse(domains, findings, missed, text)


def _check_disjoint(
    space: Space, required: RequiredRegions, findings: Findings, stage: LoweredStage, loop: Loop
) -> None:
    points = space.defined(required.computed(stage, loop).points)
    other = space.primed(points, [loop.var])
    if not space.implies(points.intersect(other), loop.var.equal(space.prime(loop.var))):
        findings.diagnostics.append(
            ScheduleError(
                f"stage {stage.name} is an argument, and is computed inside {loop}, which is "
                f"{loop.kind}: its iterations would race to write the same elements. "
                "Use compute_root, make that loop serial, or drop the stage from args."
            )
        )


def _check_parts(
    domains: Domains, required: RequiredRegions, stage: LoweredStage, op: ScanOp
) -> None:
    """They write into the scan's buffer, so each must keep to the iteration that it is in."""
    space = domains.space
    is_by_columns = any(leaf.iter_type != op.scan_axis.iter_type for leaf in stage.leaves[:1])
    for writer in (domains.schedule.stage_of[part] for part in op.input_tensors):
        region = required.bounds[writer].region
        steps = space.without(region.points, writer.point[1:])
        if not domains.sizes.is_empty(steps - required.current_step(stage, writer)):
            raise ScheduleError(
                f"stage {writer.name}, an update of scan {stage.name}, is read at another step "
                f"than the current one. Read the state {op.state_placeholder[0].name} for earlier "
                "steps."
            )
        if is_by_columns and region.reason:
            raise ScheduleError(
                f"stage {writer.name} may compute more than its own columns of scan {stage.name}: "
                f"{region.reason}. Reorder its time outermost."
            )


def check_size(stage: LoweredStage, box: Box) -> None:
    """Of a stage without a shape, which data may index almost anywhere."""
    lengths = [max(extent.value, 1) for extent in box.extents if isinstance(extent, Const)]
    if math.prod(lengths) >= MAX_ELEMENTS or not all(map(_is_modest, box.extents)):
        raise ScheduleError(
            f"stage {stage.name} has no shape, and is read at an index that data can put almost "
            "anywhere. Limit the index with te.clamp, or give the stage a shape."
        )


def _is_modest(extent: Expr) -> bool:
    return terms(extent).get((), 0) < MAX_ELEMENTS
