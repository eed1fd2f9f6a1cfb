"""Reductions. Terms are computed in blocks, but folded one by one in the declared order.

Floats are summed in float64, and rounded once.
"""

from __future__ import annotations

import math

import numpy as np

from ..ir.arrays import astype
from ..ir.dtypes import is_float
from ..ir.expr import TRUE, Binary, mentions
from ..tensor.reduction import Reduce
from .operators import BINARY, Array
from .points import unflatten
from .program import EVERY_LANE, ExprProgram, Scope, Task

_IDEMPOTENT = ("min", "max", "&", "|")
_NEUTRAL = {"+": -0.0, "^": 0, "*": 1}
_FEW_LANES, _FEW_TERMS = 64, 4096


class Reduction:
    def __init__(self, node: Reduce) -> None:
        self._node = node
        self._axes = [axis.var for axis in node.axis]
        ends = list(zip(node.starts, node.stops, strict=True))
        self._ranges = [ExprProgram(indices=pair) for pair in ends]
        self._start = ExprProgram(node.start_values)
        self._condition, self._source = ExprProgram([node.condition]), ExprProgram(node.source)
        self._step = ExprProgram(node.combined, data={*node.accumulators, *node.terms})
        self._operators = _plain_operators(node)
        self._sums = [
            at
            for at, op in self._operators.items()
            if op == "+" and is_float(node.identity[at].dtype)
        ]
        self.lane_limit = min(p.lane_limit for p in (self._condition, self._source, self._step))
        # An axis on which a later range depends is stepped singly, and so are those before it.
        self._single = max(
            (
                position + 1
                for position, axis in enumerate(self._axes)
                if any(mentions(end, axis) for pair in ends for end in pair)
            ),
            default=0,
        )

    def run(self, scope: Scope, shape: tuple[int, ...]) -> Task[list[Array]]:
        totals = yield from self._start.run(scope, shape)
        for at in self._sums:
            totals[at] = totals[at].astype(np.float64)
        totals = yield from self._sweep(0, scope, shape, EVERY_LANE, totals)
        with np.errstate(over="ignore"):
            pairs = zip(totals, self._node.identity, strict=True)
            return [astype(total, like.dtype) for total, like in pairs]

    def _sweep(
        self, first: int, scope: Scope, shape: tuple[int, ...], active: Array, totals: list[Array]
    ) -> Task[list[Array]]:
        """Folds into `totals` over the axes from `first` on. Each lane has its own ranges."""
        singly = first < self._single
        group = range(first, first + 1 if singly else len(self._axes))
        starts, extents, longest = [], [], []
        for position in group:
            start, stop = yield from self._ranges[position].run(scope, shape, active)
            extent = stop - start
            active = active & (extent > 0) if np.any(extent <= 0) else active
            if not active.any():
                return totals
            starts.append(start)
            extents.append(extent)
            longest.append(int(np.where(active, extent, 0).max()))

        count = math.prod(longest)
        for at in self._sums if count > _FEW_TERMS else ():
            if self._node.identity[at].dtype == "float64":  # its own type would leave no margin
                totals[at] = totals[at].astype(np.longdouble)
        block = 1 if singly else max(1, self.lane_limit // math.prod(shape))
        for begin in range(0, count, block):
            steps = np.arange(begin, min(begin + block, count))
            offsets = unflatten(steps.reshape(() if singly else (-1, *[1] * len(shape))), longest)
            inside, variables = active, {}
            for position, start, extent, offset in zip(
                group, starts, extents, offsets, strict=True
            ):
                variables[self._axes[position]] = np.asarray(start + offset)
                if np.ndim(extent):
                    inside = inside & (offset < extent)
            inner = scope.binding(variables)
            if singly:
                totals = yield from self._sweep(first + 1, inner, shape, inside, totals)
            else:
                totals = yield from self._fold(inner, (len(steps), *shape), inside, totals)
        return totals

    def _fold(
        self, scope: Scope, shape: tuple[int, ...], active: Array, totals: list[Array]
    ) -> Task[list[Array]]:
        """Folds in a block of terms, which lie along the first dimension of `shape`."""
        if self._node.condition is not TRUE:
            (holds,) = yield from self._condition.run(scope, shape, active)
            active = active & holds
        terms = yield from self._source.run(scope, shape, active)
        plain = {
            at: _fold_plainly(op, totals[at], terms[at], shape, active)
            for at, op in self._operators.items()
        }
        if len(plain) == len(totals):
            return list(plain.values())
        terms = [np.broadcast_to(term, shape) for term in terms]
        active = np.broadcast_to(active, shape)
        names = (*self._node.accumulators, *self._node.terms)
        for step in np.flatnonzero(active.reshape(shape[0], -1).any(axis=1)):
            operands = (*totals, *(term[step, ...] for term in terms))
            inner = scope.binding(dict(zip(names, operands, strict=True)))
            combined = yield from self._step.run(inner, shape[1:], active[step, ...])
            totals = [np.where(active[step], *pair) for pair in zip(combined, totals, strict=True)]
        return [plain.get(at, total) for at, total in enumerate(totals)]


def _plain_operators(node: Reduce) -> dict[int, str]:
    """For the values whose step is just `accumulator op term`, and on which no other depends."""
    found = {}
    for at, value in enumerate(node.combined):
        own = node.accumulators[at], node.terms[at]
        users = [other for other in node.combined if mentions(other, *own)]
        if isinstance(value, Binary) and {value.a, value.b} == {*own} and len(users) == 1:
            if value.op in _IDEMPOTENT or value.op in _NEUTRAL:
                found[at] = value.op
    return found


def _fold_plainly(
    op: str, total: Array, terms: Array, shape: tuple[int, ...], active: Array
) -> Array:
    terms = terms.astype(total.dtype, copy=False)
    if not active.all():
        neutral = total if op in _IDEMPOTENT else np.asarray(_NEUTRAL[op]).astype(total.dtype)
        terms = np.where(active, terms, neutral)
    terms = np.broadcast_to(terms, shape)
    with np.errstate(all="ignore"):
        if math.prod(shape[1:]) <= _FEW_LANES:
            # Unlike reduce, accumulate keeps the order and rounds at every step.
            rows = np.concatenate([np.broadcast_to(total, (1, *shape[1:])), terms])
            return np.asarray(BINARY[op].accumulate(rows, dtype=total.dtype)[-1])
        for row in terms:
            total = BINARY[op](total, row)
    return total
