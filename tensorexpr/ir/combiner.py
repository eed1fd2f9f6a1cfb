"""The step of a reduction, and the proof that it may take its terms in any order and grouping.

A reducer is declared to allow that, but many an argmax favours the first of equals.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .expr import COMPARISONS, FOLD, Binary, Const, Expr, Not, Select, Var, constant, variables
from .node import postorder, substitute

_COMMUTATIVE = frozenset({"+", "*", "min", "max", "&", "|", "^"})
_MAX_COUPLED = 3
"""The cases to consider multiply by up to 26 with each value that depends on the others."""
_CONDITION = -1
_OPERATORS = FOLD | {"min": np.minimum, "max": np.maximum}
"""These two pass a NaN on, as a kernel's do."""


class Step(NamedTuple):
    """`accumulators` become `combined`, in which `terms` stand for what is taken in."""

    accumulators: tuple[Var, ...]
    terms: tuple[Var, ...]
    combined: tuple[Expr, ...]

    def applied(self, accumulated: Sequence[Expr], terms: Sequence[Expr]) -> tuple[Expr, ...]:
        bound = dict(zip((*self.accumulators, *self.terms), (*accumulated, *terms), strict=True))
        return tuple(substitute(value, bound) for value in self.combined)

    def operator(self, at: int) -> str | None:
        """The one commutative and associative operator that is a value's whole step, if any."""
        value, own = self.combined[at], {self.accumulators[at], self.terms[at]}
        if isinstance(value, Binary) and value.op in _COMMUTATIVE and {*value.operands} == own:
            return value.op
        return None

    def commutes(self) -> bool:
        """Whether it commutes and associates, but for rounding and the sign of a zero."""
        return all(
            (len(group) == 1 and self.operator(group[0]))
            or (_only_selects(self, group) and _selects_alike(self, group))
            for group in coupled_values(self)
        )


def neutral(op: str, dtype: str) -> Const:
    """What changes no value that it is combined with by `op`."""
    if dtypes.is_float(dtype):
        return constant({"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[op], dtype)
    low, high = dtypes.integer_range(dtype)
    return constant({"*": 1, "min": high, "max": low, "&": -1 if low else high}.get(op, 0), dtype)


def coupled_values(step: Step) -> list[list[int]]:
    """The positions in a tuple, in groups that do not read each other."""
    pairs = zip(step.accumulators, step.terms, strict=True)
    position = {var: at for at, pair in enumerate(pairs) for var in pair}
    groups: list[set[int]] = []
    for at, value in enumerate(step.combined):
        read = {at, *(position[var] for var in variables(value) if var in position)}
        joined = read.union(*(group for group in groups if group & read))
        groups = [*(group for group in groups if not group & read), joined]
    return list(map(sorted, groups))


def _only_selects(step: Step, group: Sequence[int]) -> bool:
    """Whether each value becomes the old or the new one, by comparisons of like with like."""
    sort: dict[Expr, int] = {
        var: at for at in group for var in (step.accumulators[at], step.terms[at])
    }
    # The sort of a node is the position in the tuple of the values that it can have.
    for node in postorder([step.combined[at] for at in group], sort):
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
    return all(sort[step.combined[at]] == at for at in group)


def _selects_alike(step: Step, group: Sequence[int]) -> bool:
    """Whether a step that only selects commutes and associates.

    It can tell only how its operands are ordered and which are NaN. So the laws hold for all
    values if they hold for each way to order three, and that is a short list.
    """
    if len(group) > _MAX_COUPLED:
        return False
    orders = [_orders(dtypes.is_float(step.terms[at].dtype)) for at in group]
    cases = np.indices([len(each) for each in orders]).reshape(len(group), -1)
    x, y, z = np.stack([each[case].T for each, case in zip(orders, cases, strict=True)], axis=1)

    def taken(left: Any, right: Any) -> Any:
        values: dict[Expr, Any] = {}
        for at, old, new in zip(group, left, right, strict=True):
            values |= {step.accumulators[at]: old, step.terms[at]: new}
        roots = [step.combined[at] for at in group]
        for node in postorder(roots, values):
            values[node] = _apply(node, [values[each] for each in node.operands])
        return [values[root] for root in roots]

    laws = (taken(x, y), taken(y, x)), (taken(taken(x, y), z), taken(x, taken(y, z)))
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
