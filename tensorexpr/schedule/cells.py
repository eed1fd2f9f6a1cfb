"""The cells of a recurrence: the stages that read it and that it reads, and so run in its loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..ir.expr import Expr, Read, cast, mentions
from ..ir.guards import evaluation_guards
from ..ir.node import postorder, substitute
from ..tensor.compute import ComputeOp
from ..tensor.extents import difference
from ..tensor.tensor import Tensor
from .axis_tree import descendants
from .stage import Stage

if TYPE_CHECKING:
    from .schedule import Schedule

_MAX_READS = 256


def find_cells(schedule: Schedule) -> dict[Stage, Stage]:
    """For each stage that depends on the state of a recurrence, the innermost such recurrence."""
    hosts = [stage for stage in schedule.stages if stage.op.state_placeholder]
    around: dict[Stage, set[Stage]] = {
        schedule[state]: {host}
        for host in hosts
        for state in host.op.state_placeholder
        if state in schedule
    }
    for stage in schedule.stages if hosts else ():
        inherited = (around.get(producer, ()) for producer in schedule.producers(stage))
        around[stage] = around.get(stage, set()).union(*inherited) - {stage}
    return {stage: min(found, key=hosts.index) for stage, found in around.items() if found}


def outermost_position(host: Stage, cell: Stage, hosts: Mapping[Stage, Stage]) -> int:
    """That of the innermost loop of `host` which decides what it reads of `cell`."""
    op = host.op
    assert isinstance(op, ComputeOp)
    deciding = []
    for read, guard in evaluation_guards(op.body).items():
        if isinstance(read, Read) and _stage_of(host, read) is cell:
            deciding += [axis for axis in op.axis if mentions(read, axis.var)]
            if not _is_of_other_steps(host, op, read, hosts):
                deciding += [axis for axis in op.axis if mentions(guard, axis.var)]
    pieces = descendants(deciding, host.relations)
    return max((at for at, leaf in enumerate(host.leaf_iter_vars) if leaf in pieces), default=0)


def _stage_of(host: Stage, read: Read) -> Stage:
    assert isinstance(read.producer, Tensor)
    return host.schedule[read.producer]


def _is_of_other_steps(
    host: Stage, op: ComputeOp, read: Read, hosts: Mapping[Stage, Stage]
) -> bool:
    """Whether all that is behind `read` lies elsewhere along some axis that `read` uses.

    It is then ready at the start of the iteration, whichever points of that go on to read it.
    """
    used = [(at, axis) for at, axis in enumerate(op.axis) if mentions(read, axis.var)]
    pending: list[Expr] = [read]
    for count, each in enumerate(pending):
        assert isinstance(each, Read)
        producer = _stage_of(host, each).op
        if any(each.producer is state for state in op.state_placeholder):
            if not any(difference(each.indices[at], axis.var) for at, axis in used):
                return False
        elif (
            count > _MAX_READS or not isinstance(producer, ComputeOp) or producer.state_placeholder
        ):
            return False
        else:
            pending += (r for r in _reads_behind(producer, each) if _stage_of(host, r) in hosts)
    return True


def _reads_behind(op: ComputeOp, element: Read) -> Iterator[Read]:
    point = {a.var: cast(at, a.dtype) for a, at in zip(op.axis, element.indices, strict=True)}
    reads = (substitute(node, point) for node in postorder(op.body) if isinstance(node, Read))
    return (read for read in reads if isinstance(read, Read))
