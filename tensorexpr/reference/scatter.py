"""Scatters. Terms are computed in blocks, and reach each element in the domain's order."""

from __future__ import annotations

import math

import numpy as np

from ..ir.arrays import astype
from ..ir.errors import OutOfRangeError
from ..tensor.reduction import Scatter
from .operators import BINARY, Array
from .points import flatten, unflatten
from .program import ExprProgram, Scope, Task


def scattered(node: Scatter, scope: Scope, base: Array) -> Task[Array]:
    """`base` after all terms. Floats are summed wider, and rounded once."""
    domain = [max(int(n), 0) for n in (yield from ExprProgram(indices=node.stops).run(scope))]
    sent, operator = ExprProgram(node.source, node.targets), node.operator()
    wide = np.longdouble if base.dtype == np.float64 else np.float64
    totals = base.astype(wide if node.sum_types else base.dtype).reshape(-1)
    for begin in range(0, count := math.prod(domain), sent.lane_limit):
        steps = np.arange(begin, min(begin + sent.lane_limit, count))
        point = {axis.var: at for axis, at in zip(node.axis, unflatten(steps, domain), strict=True)}
        results = yield from sent.run(scope.binding(point), steps.shape)
        terms, *targets = (np.broadcast_to(each, steps.shape) for each in results)
        _check_targets(scope.stage, targets, base.shape)
        positions = np.broadcast_to(flatten(targets, base.shape), steps.shape)
        if operator is not None:
            with np.errstate(all="ignore"):
                BINARY[operator].at(totals, positions, terms.astype(totals.dtype))
        elif node.overwrites:
            positions, last = np.unique(positions[::-1], return_index=True)
            totals[positions] = terms[::-1][last]
        else:
            yield from _in_rounds(node, scope, totals, positions, terms)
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
