"""The proofs that depend on the schedule: no race, and every value written before it is read."""

from __future__ import annotations

from ...ir.arith.polynomial import normalize
from ...ir.errors import ScheduleError
from ...ir.expr import mentions
from ...schedule.axis_tree import ancestors, descendants
from ...schedule.frozen.schedule import Loop, LoweredStage
from ...schedule.relations import Split
from ...tensor.scan import ScanOp
from ..infer.domains import Domains
from ..infer.required import RUNS_WHOLE, RequiredRegions
from ..sets.space import Set, Space
from .proofs import Findings, require


def check_read_order(required: RequiredRegions, stage: LoweredStage) -> None:
    """A start value, or an end of a range, is read before the loops that it belongs to."""
    place = stage.place
    for reader, access in (each for tensor in stage.tensors for each in required.readers[tensor]):
        if place is None or place.stage is not reader or access.before is None:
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
    for loop in stage.loops:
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
        _check_scan(domains, required, stage, stage.op)
        _check_inits_fit(domains, required, findings, stage, stage.op)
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


def _check_scan(
    domains: Domains, required: RequiredRegions, stage: LoweredStage, op: ScanOp
) -> None:
    space, loop = domains.space, stage.loops[-1]
    now, _ = required.iteration(loop).region.hull[stage.coordinates[op.scan_axis]]
    for state, update in zip(op.state_placeholder, op.update, strict=True):
        for (reader, _), read in zip(
            required.readers[state], required.read(state, loop), strict=True
        ):
            if not space.implies(read.points, domains.element(state)[0] < now):
                raise ScheduleError(
                    f"stage {reader.name} may read state {state.name} of scan {stage.name} at the "
                    "current step or a later one, which is not computed yet. Read earlier steps "
                    "only, as in state[t - 1]."
                )
        writer = domains.schedule.stage_of[update]
        if not space.implies(required.bounds[writer].region.points, writer.point[0].equal(now)):
            raise ScheduleError(
                f"stage {writer.name}, an update of scan {stage.name}, is read at another step "
                f"than the current one. Read the state {state.name} for earlier steps."
            )


def _check_inits_fit(
    domains: Domains, required: RequiredRegions, findings: Findings, stage: LoweredStage, op: ScanOp
) -> None:
    """Another reader, or an estimate, may have an init computed past the end of a short scan."""
    space, (_, stages) = domains.space, stage.ranges[op.scan_axis]
    for writer in (domains.schedule.stage_of[init] for init in op.init):
        beyond = domains.declared(writer).intersect(space.where(stages <= writer.point[0]))
        text = (
            f"stage {writer.name} lives in the buffer of scan {stage.name}, but is needed for more "
            f"steps than that has. Give the scan a te.compute that copies {writer.name}."
        )
        _refuse(domains, findings, beyond.intersect(required.bounds[writer].region.points), text)
