"""Gives each reduction inside an expression a stage of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..ir.errors import ArgumentError
from ..ir.expr import FALSE, TRUE, Expr, Read, lift, mentions, select
from ..ir.guards import evaluation_guards
from ..ir.node import EFFECT, postorder
from .axis import INFERRED, IterVar
from .reduction import Reduce
from .tensor import Tensor

Define: TypeAlias = Callable[[str, Sequence[IterVar], Sequence[Expr]], Sequence[Tensor]]
"""Makes a stage from the suffix of its name, its axes and its body."""


def lift_reductions(
    name: str, axes: Sequence[IterVar], body: Sequence[Expr], define: Define, keeps_whole: bool
) -> list[Expr]:
    """Each new stage has the axes that its reduction uses: of `axes`, and of those around it."""
    reductions = [node for node in postorder(body) if isinstance(node, Reduce)]
    calls = dict.fromkeys(each.replace(value_index=0) for each in reductions)
    for call in calls:
        _check_axes(call, name)
    outermost = {v.replace(value_index=0) if isinstance(v, Reduce) else None for v in body}
    if keeps_whole and len(outermost) == 1 and (whole := outermost.pop()) is not None:
        del calls[whole]
    if not calls:
        return list(body)
    around = dict.fromkeys(axis for each in reversed(reductions) for axis in each.axis)
    guards = evaluation_guards(body)
    stages: dict[Expr, tuple[Sequence[Tensor], list[IterVar]]] = {}
    done: dict[Expr, Expr] = {}
    for node in guards:
        done[node] = new = node.with_operands([done[each] for each in node.operands])
        if not (isinstance(node, Reduce) and isinstance(new, Reduce)):
            continue
        if (call := node.replace(value_index=0)) not in calls:
            continue
        if call not in stages:
            free = [a for a in (*axes, *around) if a not in set(new.axis) and mentions(new, a.var)]
            unused = [axis for axis in (*axes, *around) if axis not in set(free)]
            if len(new.source) == 1:
                new = _under(guards[node], new, unused)
            suffix = f"red{len(stages)}" if len(calls) > 1 else "red"
            stages[call] = define(suffix, list(map(_as_dimension, free)), new.values()), free
        tensors, free = stages[call]
        done[node] = tensors[node.value_index](*free)
    return [done[value] for value in body]


def _as_dimension(axis: IterVar) -> IterVar:
    return IterVar(
        axis.var, IterVar.DataPar, (lift(0), INFERRED) if axis.is_reduction else axis.bounds
    )


def _under(guard: Expr, reduction: Reduce, unused: Sequence[IterVar]) -> Reduce:
    """Bound inference leaves out what a test of indices skips, but not what a test of data does.

    A test that needs another axis is left out, since the stage would grow by that dimension.
    """
    is_simple = guard.symbols.isdisjoint([Reduce, EFFECT, *(axis.var for axis in unused)])
    if Read not in guard.symbols or not is_simple:
        return reduction
    own = reduction.condition
    return reduction.replace(condition=guard if own is TRUE else select(guard, own, FALSE))


def _check_axes(reduction: Reduce, name: str) -> None:
    for position, axis in enumerate(reduction.axis):
        later = [each.var for each in reduction.axis[position:]]
        ends = reduction.starts[position], reduction.stops[position]
        if any(mentions(end, *later) for end in ends):
            raise ArgumentError(
                f"stage {name}: the range of axis {axis.name} depends on an axis listed after it. "
                "List that axis first."
            )
        if any(mentions(value, axis.var) for value in reduction.start_values):
            raise ArgumentError(
                f"stage {name}: its start value depends on the reduce axis {axis.name}. "
                "Index it by the compute's own axes only."
            )
