"""Whether the terms of a reduction may be taken in any order."""

from __future__ import annotations

import itertools

import numpy as np

from ..ir import dtypes
from ..ir.errors import Error
from ..ir.expr import Binary, Expr, ExternCall, Read
from ..ir.node import postorder
from ..reference import evaluate
from ..tensor.compute import compute, placeholder
from ..tensor.reduction import Reduce

_COMMUTATIVE = frozenset({"+", "*", "min", "max", "&", "|", "^"})
_MOST_VALUES = 3


def is_plain(reduction: Reduce) -> bool:
    """Whether each value is combined by a single commutative operator."""
    steps = zip(reduction.combined, reduction.accumulators, reduction.terms, strict=True)
    return all(
        isinstance(step, Binary) and step.op in _COMMUTATIVE and {*step.operands} == {a, b}
        for step, a, b in steps
    )


def commutes(reduction: Reduce) -> bool:
    """A reducer is declared to, but many an argmax favours the first of equals. So it is tried."""
    if is_plain(reduction):
        return True
    operands = (*reduction.accumulators, *reduction.terms)
    if len(reduction.terms) > _MOST_VALUES or any(
        isinstance(node, ExternCall | Read) for node in postorder(reduction.combined)
    ):
        return False
    samples = [(0, 1, 2, np.nan) if dtypes.is_float(v.dtype) else (0, 1, 2) for v in operands]
    columns = np.array(list(itertools.product(*samples))).T
    tensors = [placeholder(columns.shape[1], var.dtype) for var in operands]
    count = len(reduction.terms)

    def both_ways(i: Expr) -> tuple[Expr, ...]:
        values = [tensor(i) for tensor in tensors]
        left, right = values[:count], values[count:]
        return *reduction.step(left, right), *reduction.step(right, left)

    inputs = {t: column.astype(t.dtype) for t, column in zip(tensors, columns, strict=True)}
    try:
        results = evaluate(compute(columns.shape[1], both_ways), inputs)
    except Error:  # it depends on a scalar argument
        return False
    pairs = zip(results[:count], results[count:], strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
