"""Proves that the terms of a reduction may be taken in any order, and in any number of parts.

A reducer is declared to allow that, but many an argmax favours the first of equals.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.expr import COMPARISONS, FOLD, Binary, Const, Expr, Not, Select, variables
from ..ir.node import postorder
from ..tensor.reduction import Reduce

_IDEMPOTENT = frozenset({"min", "max", "&", "|"})
_MOST_COUPLED = 3
"""The cases to consider multiply by up to 26 with each value that depends on the others."""
_CONDITION = -1
_OPERATORS = FOLD | {"min": np.minimum, "max": np.maximum}
"""These two pass a NaN on, as a kernel's do."""


def is_orderless(reduction: Reduce) -> bool:
    """Whether any order and grouping gives one result, but for rounding and the sign of a zero."""
    return all(_is_orderless(reduction, group) for group in _coupled_values(reduction))


def _coupled_values(reduction: Reduce) -> list[list[int]]:
    """The positions in a tuple, in groups that do not read each other."""
    pairs = zip(reduction.accumulators, reduction.terms, strict=True)
    position = {var: at for at, pair in enumerate(pairs) for var in pair}
    groups: list[set[int]] = []
    for at, step in enumerate(reduction.combined):
        read = {at, *(position[var] for var in variables(step) if var in position)}
        joined = read.union(*(group for group in groups if group & read))
        groups = [*(group for group in groups if not group & read), joined]
    return list(map(sorted, groups))


def _is_orderless(reduction: Reduce, group: Sequence[int]) -> bool:
    # Each part starts from the identity. One that is not neutral is harmless only if the
    # declared order starts from it too, and taking it in again changes nothing.
    is_start = all(reduction.start_values[at] is reduction.identity[at] for at in group)
    if len(group) == 1 and (op := reduction.operator(group[0])):
        return _is_neutral(reduction.identity[group[0]], op) or (is_start and op in _IDEMPOTENT)
    return is_start and _only_selects(reduction, group) and _selects_alike(reduction, group)


def _is_neutral(identity: Expr, op: str) -> bool:
    if not isinstance(identity, Const):
        return False
    dtype = identity.dtype
    low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    neutral = {"*": 1, "min": high, "max": low, "&": -1 if low else high}.get(op, 0)
    return bool(identity.value == neutral)


def _only_selects(reduction: Reduce, group: Sequence[int]) -> bool:
    """Whether each value becomes the old or the new one, by comparisons of like with like."""
    sort: dict[Expr, int] = {
        var: at for at in group for var in (reduction.accumulators[at], reduction.terms[at])
    }
    # The sort of a node is the position in the tuple of the values that it can have.
    for node in postorder([reduction.combined[at] for at in group], sort):
        match node, [sort[each] for each in node.operands]:
            case Binary(op), [a, b] if op in COMPARISONS and a == b:
                sort[node] = _CONDITION
            case Binary("min" | "max"), [a, b] if a == b:
                sort[node] = a
            case Select(), [condition, a, b] if condition == _CONDITION and a == b:
                sort[node] = a
            case ((Binary("&" | "|" | "^") | Not() | Const(_, dtypes.BOOL)), sorts) if all(
                each == _CONDITION for each in sorts
            ):
                sort[node] = _CONDITION
            case _:
                return False
    return all(sort[reduction.combined[at]] == at for at in group)


def _selects_alike(reduction: Reduce, group: Sequence[int]) -> bool:
    """Whether a step that only selects commutes and associates.

    It can tell only how its operands are ordered and which are NaN. So the laws hold for all
    values if they hold for each way to order three, and that is a short list.
    """
    if len(group) > _MOST_COUPLED:
        return False
    orders = [_orders(dtypes.is_float(reduction.terms[at].dtype)) for at in group]
    cases = np.indices([len(each) for each in orders]).reshape(len(group), -1)
    x, y, z = np.stack([each[case].T for each, case in zip(orders, cases, strict=True)], axis=1)

    def step(left: Any, right: Any) -> Any:
        values: dict[Expr, Any] = {}
        for at, old, new in zip(group, left, right, strict=True):
            values |= {reduction.accumulators[at]: old, reduction.terms[at]: new}
        roots = [reduction.combined[at] for at in group]
        for node in postorder(roots, values):
            values[node] = _apply(node, [values[each] for each in node.operands])
        return [values[root] for root in roots]

    laws = (step(x, y), step(y, x)), (step(step(x, y), z), step(x, step(y, z)))
    return all(np.array_equal(one, other, equal_nan=True) for one, other in laws)


def _orders(has_nan: bool) -> Any:
    """Three ranks for each way in which three values can compare."""

    def has_no_gap(ranks: Sequence[float]) -> bool:
        return all(rank - 1 in ranks for rank in ranks if rank > 0)

    triples = itertools.product([0.0, 1.0, 2.0, *[math.nan] * has_nan], repeat=3)
    return np.array(list(filter(has_no_gap, triples)))


def _apply(node: Expr, operands: Sequence[Any]) -> Any:
    match node:
        case Const(value):
            return np.bool_(value)
        case Binary(op):
            return _OPERATORS[op](*operands)
        case Not():
            return ~operands[0]
    return np.where(*operands)
