"""The stages of one step of a loop, as a recurrence over all its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..ir.expr import Expr, Read, lift
from ..ir.node import rewrite
from ..ops.shapes import stage
from ..ops.transforms import expand_dims
from ..schedule.schedule import upstream
from ..tensor.axis import spatial_axis
from ..tensor.compute import ComputeOp, placeholder
from ..tensor.reduction import Scatter
from ..tensor.scan import scan
from ..tensor.tensor import Operation, Tensor


class _Rows(NamedTuple):
    """What stands for a tensor of the body: at step `t`, row `t + offset` of `tensor`."""

    tensor: Tensor
    offset: int = 0

    def at(self, step: Expr, indices: Sequence[Expr]) -> Expr:
        return self.tensor(step + self.offset, *indices)


class Step(NamedTuple):
    """A loop's body, converted once on placeholders."""

    states: Sequence[Tensor]
    items: Sequence[Tensor]
    """One row of each sequence that the loop walks along."""
    next_states: Sequence[Tensor]
    emitted: Sequence[Tensor]

    @property
    def can_repeat(self) -> bool:
        """Whether each stage that changes from step to step can take one more axis."""
        varying = _dependents([*self.next_states, *self.emitted], [*self.states, *self.items])
        return all(
            isinstance(op, ComputeOp)
            and not (op.state_placeholder or isinstance(op.reduction, Scatter))
            for op in varying
        )

    def repeated(
        self, count: Expr, initial: Sequence[Tensor], sequences: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The last states, and what all steps emit, one to a row."""
        histories = self._histories(count, initial, sequences) if self.states else []
        rows = dict(zip(self.next_states, (_Rows(each, 1) for each in histories), strict=True))
        rows.update(
            zip((*self.states, *self.items), map(_Rows, (*histories, *sequences)), strict=True)
        )
        last = [
            stage(each.shape[1:], lambda *at: each(count, *at), "T_last", "injective")
            for each in histories
        ]
        return last, _at_all_steps(self.emitted, rows, count)

    def _histories(
        self, count: Expr, initial: Sequence[Tensor], sequences: Sequence[Tensor]
    ) -> list[Tensor]:
        """Row `t` of each is a state after `t` steps."""
        earlier = [placeholder((count + 1, *s.shape), s.dtype, s.name) for s in self.states]
        sources = zip((*self.states, *self.items), (*earlier, *sequences), strict=True)
        rows = {tensor: _Rows(source, -1) for tensor, source in sources}
        updates = _at_all_steps(self.next_states, rows, count + 1)
        found = scan([expand_dims(each, 0) for each in initial], updates, earlier, name="T_scan")
        return found if isinstance(found, list) else [found]


def _dependents(roots: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Operation]:
    """The operations between `sources` and `roots`, producers first."""
    given = {tensor.op for tensor in sources}
    found: dict[Operation, None] = {}
    for op in upstream((t.op for t in roots), given):
        if any(read.op in given or read.op in found for read in op.input_tensors):
            found[op] = None
    return list(found)


def _at_all_steps(
    tensors: Sequence[Tensor], given: Mapping[Tensor, _Rows], count: Expr
) -> list[Tensor]:
    """Each of `tensors` with a first axis of `count` steps."""
    rows = dict(given)

    def reading_at(step: Expr) -> Callable[[Expr], Expr]:
        def moved(node: Expr) -> Expr:
            if isinstance(node, Read) and isinstance(node.producer, Tensor):
                if node.producer in rows:
                    return rows[node.producer].at(step, node.indices)
            return node

        return moved

    for op in _dependents(tensors, list(given)):
        assert isinstance(op, ComputeOp)
        step = spatial_axis("t", lift(count))
        body = [rewrite(value, reading_at(step.var)) for value in op.body]
        stepped = ComputeOp(op.name, [step, *op.axis], body, op.tag, op.attrs)
        stepped.preconditions = op.preconditions
        rows = dict(zip(op.outputs, map(_Rows, stepped.outputs), strict=True)) | rows

    def whole(tensor: Tensor) -> Tensor:
        if tensor in rows and tensor not in given:
            return rows[tensor].tensor
        shape = (count, *tensor.shape)
        return stage(shape, lambda t, *at: reading_at(t)(tensor(*at)), "T_steps", "injective")

    return list(map(whole, tensors))
