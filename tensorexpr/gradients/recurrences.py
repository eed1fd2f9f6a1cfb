"""A recurrence as one step on its own results, and the recurrence that runs that backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.dtypes import working_type
from ..ir.expr import Expr, constant, select
from ..ir.node import substitute
from ..schedule.schedule import upstream
from ..tensor.compute import ComputeOp, compute, placeholder
from ..tensor.rewiring import reading, rewired
from ..tensor.scan import ScanOp, scan
from ..tensor.tensor import Operation, Tensor
from .adjoints import Sum


def one_step(op: Operation) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Plain stages that give its results from its results, and the tensors that those start from.

    Their cells lie outside any loop, so each is computed for all steps at once.
    """
    states = dict(zip(op.state_placeholder, op.outputs, strict=True))
    new = rewired(upstream([op])[:-1], states)
    if isinstance(op, ScanOp):
        parts = (
            [new.get(part, part) for part in pair] for pair in zip(op.init, op.update, strict=True)
        )
        results: Sequence[Tensor] = [_joined(op.name, *pair) for pair in parts]
    else:
        assert isinstance(op, ComputeOp)
        results = ComputeOp(op.name, op.axis, [reading(value, new) for value in op.body]).outputs
    copies = [each for each in (*results, *new.values()) if each.op is not op]
    made = {each.op for each in copies}
    read = (tensor for each in copies for tensor in each.op.input_tensors if tensor.op not in made)
    return results, list(dict.fromkeys([*op.outputs, *read]))


def _joined(name: str, init: Tensor, update: Tensor) -> Tensor:
    joined: Tensor = compute(
        update.shape, lambda *at: select(at[0] < init.shape[0], init(*at), update(*at)), name
    )
    return joined


def backwards(
    op: Operation,
    results: Sequence[Tensor],
    prefix: Sequence[Expr],
    sums: Callable[[Sequence[Tensor]], Sequence[Sum]],
) -> Sequence[Tensor]:
    """The adjoints of some of its `results`. `sums` defines them by tensors that stand for them."""
    if isinstance(op, ScanOp):
        return _backward_scan(f"{op.name}.grad", results, prefix, sums)
    states = [
        placeholder((*prefix, *each.shape), working_type(each.dtype), f"{each.name}.grad")
        for each in results
    ]
    first, *_ = found = sums(states)
    body = [_at(each, [axis.var for axis in first.axes]) for each in found]
    return ComputeOp(f"{op.name}.grad", first.axes, body, states=states).outputs


def _at(total: Sum, point: Sequence[Expr]) -> Expr:
    pairs = zip(total.axes, point, strict=True)
    return substitute(total.value, {axis.var: at.astype(axis.dtype) for axis, at in pairs})


def _backward_scan(
    name: str,
    results: Sequence[Tensor],
    prefix: Sequence[Expr],
    sums: Callable[[Sequence[Tensor]], Sequence[Sum]],
) -> Sequence[Tensor]:
    """Only a scan's states may differ in shape. Its time comes first, and runs forwards."""
    steps, rank = results[0].shape[0], len(prefix)

    def in_order(state: Tensor, like: Tensor) -> Tensor:
        def element(*at: Expr) -> Expr:
            return state(steps - at[rank], *at[:rank], *at[rank + 1 :])

        ordered: Tensor = compute((*prefix, *like.shape), element, f"{name}.reversed")
        return ordered

    def parts(state: Tensor, total: Sum) -> tuple[Tensor, Tensor]:
        def element(*at: Expr) -> Expr:
            return _at(total, [*at[1 : rank + 1], steps - at[0], *at[rank + 1 :]])

        init = compute((1, *state.shape[1:]), lambda *_: constant(0, state.dtype), f"{name}.init")
        return init, compute(state.shape, element, f"{name}.update")

    states = [
        placeholder((steps + 1, *prefix, *each.shape[1:]), working_type(each.dtype), name)
        for each in results
    ]
    totals = sums(list(map(in_order, states, results)))
    inits, updates = zip(*map(parts, states, totals), strict=True)
    found = scan(inits, updates, states, name=name)
    return list(map(in_order, found if isinstance(found, list) else [found], results))
