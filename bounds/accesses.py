"""What each stage reads, and under which conditions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..ir.expr import FALSE, TRUE, Expr, Read, Var, all_of, index, mentions, minimum, select
from ..ir.guards import evaluation_guards
from ..ir.inequalities import within
from ..ir.node import substitute
from ..ir.polynomial import canonical, split_constant
from ..schedule.plan import Plan, Step
from ..tensor.axis import IterVar
from ..tensor.extern import ExternOp
from ..tensor.scan import ScanOp
from ..tensor.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Access:
    """Where `guard` holds, the stage reads the box from `first` to `last` of `tensor`."""

    tensor: Tensor
    first: tuple[Expr, ...]
    last: tuple[Expr, ...]
    guard: Expr
    before: IterVar | None = None
    """The loop that this read precedes, if it is of a start value or of the ends of a range."""
    read: Read | None = None

    def touches(self, element: Sequence[Var]) -> list[Expr]:
        """The conditions under which it reads `element`."""
        return [self.guard, *map(within, element, self.first, self.last)]

    def given(self, values: dict[Expr, Expr]) -> Access:
        def convert(expr: Expr) -> Expr:
            return canonical(substitute(expr, values))

        first, last = tuple(map(convert, self.first)), tuple(map(convert, self.last))
        return replace(self, first=first, last=last, guard=convert(self.guard))


def accesses(plan: Plan, step: Step) -> list[Access]:
    """One for each read in the body, and for each tensor that a scan or an extern takes."""
    op = step.op
    if isinstance(op, ExternOp):
        return [_whole(plan, tensor) for tensor in op.inputs]
    if isinstance(op, ScanOp):
        time = step.coordinates[op.scan_axis]
        running = _in_ranges(step, [op.scan_axis])
        return [
            *(_first_steps(plan, tensor, step.ranges[op.scan_axis][1]) for tensor in op.init),
            *(
                Access(box.tensor, (time, *box.first[1:]), (time, *box.last[1:]), running)
                for box in (_whole(plan, tensor) for tensor in op.update)
            ),
        ]
    if step.reduction is None:
        return list(_reads(step.body, TRUE))
    return list(_reduction_reads(step))


def _whole(plan: Plan, tensor: Tensor) -> Access:
    last = tuple(canonical(extent - 1) for extent in plan.shape(tensor))
    return Access(tensor, (index(0),) * len(last), last, TRUE)


def _first_steps(plan: Plan, init: Tensor, steps: Expr) -> Access:
    """A scan may be shorter than its init."""
    box = _whole(plan, init)
    return replace(box, last=(canonical(minimum(box.last[0], steps - 1)), *box.last[1:]))


def _in_ranges(step: Step, axes: Iterable[IterVar]) -> Expr:
    ranges = step.sequential_ranges
    return canonical(
        all_of(
            (ranges[axis][0] <= step.coordinates[axis]) & (step.coordinates[axis] < ranges[axis][1])
            for axis in axes
        )
    )


def _reduction_reads(step: Step) -> Iterator[Access]:
    reduction, ranges = step.reduction, step.sequential_ranges
    assert reduction is not None
    first_loop = step.leaves[step.start_position] if ranges else None
    yield from _reads(reduction.start_values, TRUE, first_loop)
    for axis, ends in ranges.items():
        outer = [axis]
        for other in reversed(ranges):
            var = step.coordinates[other]
            if any(mentions(end, var) for each in outer for end in ranges[each]):
                outer.append(other)
        yield from _reads(ends, _in_ranges(step, outer[1:]), axis)
    running = _in_ranges(step, ranges)
    yield from _reads([reduction.condition], running)
    updating = select(running, reduction.condition, FALSE)
    yield from _reads([*reduction.source, *reduction.combined], updating)


def _reads(roots: Sequence[Expr], outer: Expr, before: IterVar | None = None) -> Iterator[Access]:
    for node, guard in evaluation_guards(roots).items():
        if isinstance(node, Read) and isinstance(node.producer, Tensor):
            both = outer if guard is TRUE else select(outer, guard, FALSE)
            yield Access(node.producer, node.indices, node.indices, both, before, node)


def merged(reads: Iterable[Access]) -> list[Access]:
    """The same elements in fewer accesses: the taps of a stencil become boxes."""
    result: list[Access] = []
    groups: dict[Any, list[tuple[tuple[int, int], ...]]] = defaultdict(list)
    examples: dict[Any, tuple[Access, list[Expr]]] = {}
    for access in reads:
        if access.read is None:
            result.append(access)
            continue
        parts = [split_constant(position) for position in access.first]
        bases = [base for base, _ in parts]
        key = (id(access.tensor), id(access.guard), id(access.before), *map(id, bases))
        groups[key].append(tuple((offset, offset) for _, offset in parts))
        examples[key] = access, bases
    for key, boxes in groups.items():
        access, bases = examples[key]
        for dimension in reversed(range(len(bases))):
            boxes = _join_along(boxes, dimension)
        for box in boxes:
            first, last = (
                tuple(canonical(base + ends[side]) for base, ends in zip(bases, box, strict=True))
                for side in (0, 1)
            )
            result.append(replace(access, first=first, last=last, read=None))
    return result


def _join_along(
    boxes: list[tuple[tuple[int, int], ...]], at: int
) -> list[tuple[tuple[int, int], ...]]:
    joined: list[tuple[tuple[int, int], ...]] = []
    for box in sorted(boxes, key=lambda box: (box[:at], box[at + 1 :], box[at])):
        last = joined[-1] if joined else None
        is_aligned = last and last[:at] == box[:at] and last[at + 1 :] == box[at + 1 :]
        if last and is_aligned and box[at][0] <= last[at][1] + 1:
            joined[-1] = (*box[:at], (last[at][0], max(last[at][1], box[at][1])), *box[at + 1 :])
        else:
            joined.append(box)
    return joined
