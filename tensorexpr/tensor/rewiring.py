"""Copies of stages: to read other tensors, or to be the outputs of a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..ir.expr import Expr, Read
from ..ir.node import postorder, rewrite, substitute
from .compute import ComputeOp, PlaceholderOp
from .scan import ScanOp, copy_of
from .tensor import Operation, Tensor, producers


def own_stages(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Each as a stage that is no input, constant or other output."""
    stages: dict[Tensor, None] = {}
    for each in tensors:
        is_shared = each.op.num_outputs > 1 or each in stages or isinstance(each.op, PlaceholderOp)
        stages[copy_of(each, "copy") if is_shared else each] = None
    return list(stages)


def side_by_side(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each, from one stage for those of a shape that are elementwise after the same sums.

    They then share their loads and their arithmetic.
    """
    groups: dict[Any, list[ComputeOp]] = defaultdict(list)
    for each in tensors:
        behind = postorder([each.op], operands=plain_producers)
        ends = frozenset(op for op in behind if op.input_tensors and not plain_producers(op))
        if isinstance(each.op, ComputeOp) and each.op.is_plain:
            groups[each.shape, ends].append(each.op)
    joined: dict[Tensor, Tensor] = {}
    for ops in (ops for ops in groups.values() if ops[1:]):
        point = [axis.var for axis in ops[0].axis]
        pairs = (zip((axis.var for axis in op.axis), point, strict=True) for op in ops)
        body = [substitute(op.body[0], dict(at)) for op, at in zip(ops, pairs, strict=True)]
        stage = ComputeOp(" and ".join(op.name for op in ops), ops[0].axis, body)
        stage.preconditions = {test: text for op in ops for test, text in op.preconditions.items()}
        joined.update(zip((op.output(0) for op in ops), stage.outputs, strict=True))
    return [joined.get(each, each) for each in tensors]


def plain_producers(op: Operation) -> list[Operation]:
    return producers(op) if isinstance(op, ComputeOp) and op.is_plain else []


def rewired(ops: Iterable[Operation], new: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """`new`, and a copy of each output of `ops` that depends on a tensor which it replaces.

    `ops` come producers first. Only a compute or a scan can be copied.
    """
    copies = dict(new)
    for op in ops:
        if not copies.keys().isdisjoint(op.input_tensors) and op.output(0) not in copies:
            copies.update(zip(op.outputs, _copy(op, copies).outputs, strict=True))
    return copies


def reading(value: Expr, new: Mapping[Any, Tensor]) -> Expr:
    def rule(node: Expr) -> Expr:
        if isinstance(node, Read) and node.producer in new:
            return Read(new[node.producer], node.indices)
        return node

    return rewrite(value, rule, only=[Read])


def _copy(op: Operation, new: Mapping[Tensor, Tensor]) -> Operation:
    def argument(value: Any) -> Any:
        if isinstance(value, Expr):
            return reading(value, new)
        return new.get(value, value) if isinstance(value, Tensor) else value

    if isinstance(op, ScanOp):
        return op.with_parts(new)
    assert isinstance(op, ComputeOp)
    copy = op.with_body(list(map(argument, op.body)))
    copy.preconditions = dict(op.preconditions)
    copy.surrogate = op.surrogate and tuple(map(argument, op.surrogate))
    return copy
