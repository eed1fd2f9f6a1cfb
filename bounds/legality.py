"""The proofs that depend on the schedule: no race, and every value written before it is read."""

from __future__ import annotations

from ..ir.errors import ScheduleError
from ..ir.polynomial import canonical
from ..schedule.axis_tree import descendants
from ..schedule.plan import Loop, Step
from ..schedule.relations import Split
from ..tensor.scan import ScanOp
from .domains import Domains
from .needs import RUNS_WHOLE, Needs
from .proofs import Findings, require
from .space import Set, Space


def check_read_order(needs: Needs, step: Step) -> None:
    """A start value, or an end of a range, is read before the loops that it belongs to."""
    place = step.place
    for reader, access in (each for tensor in step.tensors for each in needs.readers[tensor]):
        if place is None or place.step is not reader or access.before is None:
            continue
        pieces = descendants([access.before], reader.relations)
        first = next(loop for loop in reader.loops if loop.axis in pieces)
        if first.position <= place.position:
            raise ScheduleError(
                f"stage {step.name} cannot be computed inside {place}: {reader.name} reads it for "
                f"a start value or a range, before loop {first.axis.name} begins. Attach it "
                "outside that loop, or use compute_root."
            )


def check_step(domains: Domains, needs: Needs, findings: Findings, step: Step) -> None:
    for loop in step.loops:
        if loop.kind == "parallel" and loop.axis.is_reduction:
            findings.refusals.append(
                ScheduleError(
                    f"stage {step.name}: axis {loop.axis.name} cannot be parallel: it is a "
                    f"reduction, so threads would race on one element of {step.name}. Use "
                    "s.rfactor on it and parallelize the new stage, or parallelize an output axis."
                )
            )
    _check_unpredicated_splits(domains, needs, findings, step)
    if isinstance(step.op, ScanOp):
        _check_scan(domains, needs, step, step.op)
        _check_inits_fit(domains, needs, findings, step, step.op)
    if step.is_whole and step.place is not None:
        _check_cover(domains, needs, findings, step)
        for loop in step.path:
            if loop.kind in ("parallel", "vectorized"):
                _check_disjoint(domains.space, needs, findings, step, loop)


def _refuse(domains: Domains, findings: Findings, bad: Set, text: str) -> None:
    """Refuses now, or on entry if only some sizes are `bad`."""
    space = domains.space
    bad = space.eliminate(bad.intersect(domains.assumed), lambda term: not space.is_invariant(term))
    if bad.is_empty():
        return
    if domains.ordinary_sizes().is_subset(bad):
        findings.refusals.append(ScheduleError(text))
    else:
        require(domains, findings, bad, "value", text)


def _check_unpredicated_splits(
    domains: Domains, needs: Needs, findings: Findings, step: Step
) -> None:
    tree = needs.bounds[step].frame.tree
    for split in step.relations:
        if isinstance(split, Split) and split.disable_predication and not split.divides(tree):
            extent, size = tree.extent(split.parent), tree.extent(split.inner)
            uneven = domains.space.where(canonical(tree.extent(split.outer) * size != extent))
            text = (
                f"stage {step.name}: axis {split.parent.name} is split with disable_predication, "
                f"but {size} does not divide its extent {extent}. Drop disable_predication: full "
                "tiles have no guard anyway."
            )
            _refuse(domains, findings, uneven, text)


def _check_cover(domains: Domains, needs: Needs, findings: Findings, step: Step) -> None:
    written = needs.computed(step, None)
    missed = domains.declared(step).subtract(written.points)
    if written.reason not in ("", RUNS_WHOLE) or needs.uncertain_loop(step.path):
        missed = domains.declared(step)  # an estimate from above proves nothing
    text = (
        f"stage {step.name} is an argument, so all of it must be computed, but inside {step.place} "
        "it is computed only where that loop reads it. Use compute_root, or drop it from args."
    )
    _refuse(domains, findings, missed, text)


def _check_disjoint(space: Space, needs: Needs, findings: Findings, step: Step, loop: Loop) -> None:
    points = space.defined(needs.computed(step, loop).points)
    other = space.twinned(points, [loop.var])
    if not space.implies(points.intersect(other), loop.var.equal(space.twin(loop.var))):
        findings.refusals.append(
            ScheduleError(
                f"stage {step.name} is an argument, and is computed inside {loop}, which is "
                f"{loop.kind}: its iterations would race to write the same elements. "
                "Use compute_root, make that loop serial, or drop the stage from args."
            )
        )


def _check_scan(domains: Domains, needs: Needs, step: Step, op: ScanOp) -> None:
    space, loop = domains.space, step.loops[-1]
    now, _ = needs.iteration(loop).region.hull[step.coordinates[op.scan_axis]]
    for state, update in zip(op.state_placeholder, op.update, strict=True):
        for (reader, _), read in zip(needs.readers[state], needs.read(state, loop), strict=True):
            if not space.implies(read.points, domains.element(state)[0] < now):
                raise ScheduleError(
                    f"stage {reader.name} may read state {state.name} of scan {step.name} at the "
                    "current step or a later one, which is not computed yet. Read earlier steps "
                    "only, as in state[t - 1]."
                )
        writer = domains.plan.step_of[update]
        if not space.implies(needs.bounds[writer].region.points, writer.point[0].equal(now)):
            raise ScheduleError(
                f"stage {writer.name}, an update of scan {step.name}, is read at another step than "
                f"the current one. Read the state {state.name} for earlier steps."
            )


def _check_inits_fit(
    domains: Domains, needs: Needs, findings: Findings, step: Step, op: ScanOp
) -> None:
    """Another reader, or an estimate, may have an init computed past the end of a short scan."""
    space, (_, steps) = domains.space, step.ranges[op.scan_axis]
    for writer in (domains.plan.step_of[init] for init in op.init):
        beyond = domains.declared(writer).intersect(space.where(steps <= writer.point[0]))
        text = (
            f"stage {writer.name} lives in the buffer of scan {step.name}, but is needed for more "
            f"steps than that has. Give the scan a te.compute that copies {writer.name}."
        )
        _refuse(domains, findings, beyond.intersect(needs.bounds[writer].region.points), text)
