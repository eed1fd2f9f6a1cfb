"""TVM's bound inference: one box for each stage, unclipped and blind to conditions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from ..bounds.facts import Facts
from ..driver import make_program
from ..ir.dtypes import INDEX
from ..ir.errors import ArgumentTypeError
from ..ir.expr import Expr, Read, Var, all_of, index
from ..ir.node import postorder
from ..ir.polynomial import canonical
from ..ir.stmt import Stmt
from ..schedule.axis_tree import AxisTree, descendants
from ..schedule.plan import Loop, Plan, Step
from ..schedule.schedule import Schedule
from ..tensor.axis import IterVar, Range
from ..tensor.compute import ComputeOp
from ..tensor.exact_terms import restore
from ..tensor.scan import ScanOp
from .analyzer import simplified
from .intervals import Interval, hull, interval_of

_SHARED_BY = {"global": "", "shared": "threadIdx", "warp": "threadIdx.x"}
"""For a storage scope, how the tags begin of the GPU threads that share one buffer."""

Indices = Sequence["Expr | None"]
"""None is the whole dimension."""


def InferBound(sch: Schedule) -> dict[IterVar, Range]:
    """The range of each axis as TVM infers it. `tx.analyze` tells what is really computed."""
    if not isinstance(sch, Schedule):
        raise ArgumentTypeError(f"InferBound is given {sch!r}. Pass a schedule.")
    return dict(_Boxes(Plan(sch, [])).ranges())


def ScheduleOps(sch: Schedule, bounds: Any = None, debug_keep_trivial_loop: bool = False) -> Stmt:
    """The loop nest of a schedule. It has the exact regions, whatever `bounds` says."""
    return make_program(sch, [], "main").function.body


class _Boxes:
    def __init__(self, plan: Plan) -> None:
        plan.inline()
        self._plan = plan
        self._reads: dict[Step | None, list[tuple[Step, Indices]]] = defaultdict(list)
        sizes: list[Expr] = []
        for step in plan.steps:
            sizes += [size for relation in step.relations for size in relation.sizes]
            for tensor in (*step.tensors, *step.op.input_tensors):
                sizes += plan.shape(tensor)
            for tensor, indices in _reads(step):
                self._reads[plan.step_of.get(tensor)].append((step, indices))
        symbolic = (size for size in sizes if not hasattr(size, "value"))
        self._facts = Facts().assuming(all_of(canonical(size >= 1) for size in symbolic))
        self._origins: dict[Step, dict[IterVar, Expr]] = {}
        self._trees: dict[Step, AxisTree] = {}
        for step in reversed(plan.steps):
            self._infer(step)

    def ranges(self) -> Iterator[tuple[IterVar, Range]]:
        originals: dict[Expr, Expr] = {twin: var for var, twin in self._plan.variables.items()}
        for step in self._plan.steps:
            for axis, var in (*step.vars.items(), *step.coordinates.items()):
                originals[var] = axis.var
        for step in self._plan.steps:
            for axis in step.vars:
                ends = self._range(step, axis)
                yield axis, Range(*(restore(end, originals) for end in ends))
            for axis in step.op.spatial_axis_ if isinstance(step.op, ScanOp) else ():
                assert axis.dom is not None
                yield axis, axis.dom

    def _range(self, step: Step, axis: IterVar) -> tuple[Expr, Expr]:
        return self._origins[step].get(axis, index(0)), self._trees[step].extent(axis)

    def _around(self, loops: Sequence[Loop]) -> Facts:
        facts = self._facts
        for loop in loops:
            start, extent = self._range(loop.step, loop.axis)
            facts = facts.in_loop(loop.var, start, canonical(start + extent))
        return facts

    def _infer(self, step: Step) -> None:
        ends = step.ranges | step.sequential_ranges
        if isinstance(step.op, ComputeOp) and not step.is_whole and self._reads[step]:
            facts = self._around(step.path)
            boxes = [self._box(step, reader, indices) for reader, indices in self._reads[step]]
            for axis, reads in zip(step.axes, zip(*boxes, strict=True), strict=True):
                ends[axis] = _covering(hull(reads, facts), ends[axis][1], facts)
        self._origins[step] = {axis: start for axis, (start, _) in ends.items()}
        extents = {axis: canonical(stop - start) for axis, (start, stop) in ends.items()}
        self._trees[step] = AxisTree(step.relations, extents, dict(step.vars), INDEX)

    def _box(self, step: Step, reader: Step, indices: Indices) -> list[Interval]:
        """What one read covers in one iteration of the loop that `step` stands in."""
        fixed = {loop for loop in step.path if not _is_shared(step, loop)}
        threads = {_thread(loop) for loop in fixed} - {None}
        fixed |= {loop for loop in (*reader.path, *reader.loops) if _thread(loop) in threads}
        facts = self._around(reader.path if reader.path[len(step.path) :] else step.path)
        coordinates = self._coordinates(reader, fixed, facts)
        box = [
            Interval() if each is None else interval_of(each, coordinates.get, facts)
            for each in indices
        ]
        for loop in reversed(reader.path):
            if loop not in fixed:
                start, extent = self._range(loop.step, loop.axis)
                moving = {loop.var: Interval(start, canonical(start + extent - 1))}
                box = [_swept(each, moving, facts) for each in box]
        return box

    def _coordinates(self, step: Step, fixed: set[Loop], facts: Facts) -> dict[Var, Interval]:
        tree, axes = self._trees[step], {var: axis for axis, var in step.vars.items()}
        still = {loop.axis for loop in step.loops if loop in fixed}

        @cache
        def from_zero(var: Var) -> Interval | None:
            if (axis := axes.get(var)) is None:
                return None
            extent = tree.extent(axis)
            if extent is index(1) or still.isdisjoint(descendants([axis], step.relations)):
                return Interval(index(0), canonical(extent - 1))
            if axis in still:
                return Interval(var, var)
            return interval_of(tree.used_by[axis].parent_value(axis, tree), from_zero, facts)

        found: dict[Var, Interval] = {}
        for axis, coordinate in step.coordinates.items():
            var, (origin, extent) = step.vars[axis], self._range(step, axis)
            # A root axis that is itself a loop counts in the tensor's coordinates.
            value = var if axis in still and extent is not index(1) else canonical(origin + var)
            found[coordinate] = _swept(interval_of(value, from_zero, facts), found, facts)
        return found


def _reads(step: Step) -> Iterator[tuple[Any, Indices]]:
    if isinstance(op := step.op, ComputeOp):
        yield from ((n.producer, n.indices) for n in postorder(step.body) if isinstance(n, Read))
        return
    stepped = (
        dict.fromkeys(op.update, step.coordinates[op.scan_axis]) if isinstance(op, ScanOp) else {}
    )
    for tensor in op.input_tensors:
        yield tensor, [stepped.get(tensor) if at == 0 else None for at in range(tensor.ndim)]


def _thread(loop: Loop) -> IterVar | None:
    return loop.step.attributes(loop.axis).bind_thread


def _is_shared(step: Step, loop: Loop) -> bool:
    thread, prefix = _thread(loop), _SHARED_BY.get(step.stage.scope)
    return thread is not None and prefix is not None and thread.thread_tag.startswith(prefix)


def _swept(interval: Interval, moving: dict[Var, Interval], facts: Facts) -> Interval:
    low, high = interval
    return Interval(
        None if low is None else interval_of(low, moving.get, facts).low,
        None if high is None else interval_of(high, moving.get, facts).high,
    )


def _covering(read: Interval, size: Expr, facts: Facts) -> tuple[Expr, Expr]:
    """The start and the stop of what is read, or of the dimension if that is known to be less."""
    start = index(0) if read.low is None else read.low
    stop = size if read.high is None else canonical(read.high + 1)
    if facts.implies(canonical((start <= 0) & (size <= stop))):
        return index(0), size
    start, extent = simplified(start, facts), simplified(canonical(stop - start), facts)
    return start, canonical(start + extent)
