"""Scatters. Terms are computed in blocks, and reach each element in the domain's order."""

from __future__ import annotations

import numpy as np

from ..ir.arrays import astype
from ..ir.errors import OutOfRangeError
from ..ir.expr import Var
from ..tensor.reduction import Scatter
from .operators import BINARY, Array
from .points import flatten
from .program import ExprProgram, Scope, Task


def scattered(node: Scatter, scope: Scope, base: Array) -> Task[Array]:
    """`base` after all terms. Floats are summed wider, and rounded once."""
    sent, condition = ExprProgram(node.source, node.targets), ExprProgram([node.condition])
    wide = np.longdouble if base.dtype == np.float64 else np.float64
    totals = base.astype(wide if node.sum_types else base.dtype).reshape(-1)

    def send(points: dict[Var, Array], count: int) -> Task[None]:
        (holds,) = yield from condition.run(scope.binding(points), (count,))
        if not (kept := np.flatnonzero(np.broadcast_to(holds, count))).size:
            return
        inner = scope.binding({var: at[kept] for var, at in points.items()})
        results = yield from sent.run(inner, kept.shape)
        terms, *targets = (np.broadcast_to(each, kept.shape) for each in results)
        _check_targets(scope.stage, targets, base.shape)
        positions = np.broadcast_to(flatten(targets, base.shape), kept.shape)
        if (operator := node.operator()) is not None:
            with np.errstate(all="ignore"):
                BINARY[operator].at(totals, positions, terms.astype(totals.dtype))
        elif node.overwrites:
            positions, last = np.unique(positions[::-1], return_index=True)
            totals[positions] = terms[::-1][last]
        else:
            yield from _in_rounds(node, scope, totals, positions, terms)

    def visit(points: dict[Var, Array], count: int) -> Task[None]:
        """Each point of the outer axes has its own range on the next."""
        if (level := len(points)) == len(node.axis):
            return (yield from send(points, count))
        ranges = ExprProgram(indices=[node.starts[level], node.stops[level]])
        found = yield from ranges.run(scope.binding(points), (count,))
        start, stop = (np.broadcast_to(end, count) for end in found)
        ends = np.cumsum(np.maximum(stop - start, 0))
        for begin in range(0, ends[-1], sent.lane_limit):
            steps = np.arange(begin, min(begin + sent.lane_limit, ends[-1]))
            outer = np.searchsorted(ends, steps, "right")
            inner = {var: at[outer] for var, at in points.items()}
            inner[node.axis[level].var] = stop[outer] - (ends[outer] - steps)
            yield from visit(inner, steps.size)

    yield from visit({}, 1)
    with np.errstate(over="ignore"):
        return astype(totals, base.dtype.name).reshape(base.shape)


def _check_targets(stage: str, targets: list[Array], shape: tuple[int, ...]) -> None:
    for target, extent in zip(targets, shape, strict=True):
        if (outside := (target < 0) | (target >= extent)).any():
            raise OutOfRangeError(
                f"stage {stage} writes at {[int(each[outside.argmax()]) for each in targets]}, "
                f"outside its shape {shape}. Check the values that give the index, or clamp it."
            )


def _in_rounds(
    node: Scatter, scope: Scope, totals: Array, positions: Array, terms: Array
) -> Task[None]:
    """In each round, every element takes its next term."""
    step = ExprProgram(node.combined, data={*node.accumulators, *node.terms})
    while positions.size:
        due, first = np.unique(positions, return_index=True)
        values = {node.accumulators[0]: totals[due], node.terms[0]: terms[first]}
        (totals[due],) = yield from step.run(scope.binding(values), due.shape)
        positions, terms = np.delete(positions, first), np.delete(terms, first)
