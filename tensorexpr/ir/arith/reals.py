"""Constant bounds on float expressions, for the indices that are made of them."""

from __future__ import annotations

import math
from typing import TypeAlias

from .. import dtypes
from ..expr import Binary, Call, Cast, Const, Expr, Select
from ..node import postorder
from .intervals import Intervals

Reals: TypeAlias = tuple[float, float]

_ANY = -math.inf, math.inf
_ROUNDINGS = {
    "floor": (-1, 0),
    "ceil": (0, 1),
    **dict.fromkeys(("round", "nearbyint"), (-0.5, 0.5)),
}
"""How far each may move a number down and up."""
_BOUNDED = {"sigmoid": (0, 1), **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1))}


def real_interval(expr: Expr) -> Reals:
    """What it lies between, unless it is NaN."""
    known: dict[Expr, Reals] = {}
    for node in postorder(
        [expr], operands=lambda n: n.operands if dtypes.is_float(n.dtype) else ()
    ):
        if not dtypes.is_float(node.dtype):
            least, most = Intervals({}).of(node)
            known[node] = -math.inf if least is None else least, math.inf if most is None else most
            continue
        ends = _of(node, [known[each] for each in node.operands])
        rounded = (dtypes.convert(end, node.dtype) for end in ends)  # which keeps their order
        known[node] = _ANY if any(map(math.isnan, ends)) else (next(rounded), next(rounded))
    slack = 4 * dtypes.epsilon(expr.dtype)  # an FMA rounds less often
    low, high = known[expr]
    return low - abs(low) * slack, high + abs(high) * slack


def _of(node: Expr, parts: list[Reals]) -> Reals:
    match node, parts:
        case Const(value), _:
            return value, value
        case Cast(), [ends]:
            return ends
        case Select(), [_, a, b]:
            return min(a[0], b[0]), max(a[1], b[1])
        case Binary("+"), [a, b]:
            return a[0] + b[0], a[1] + b[1]
        case Binary("-"), [a, b]:
            return a[0] - b[1], a[1] - b[0]
        case Binary("min"), [a, b]:
            return min(a[0], b[0]), min(a[1], b[1])
        case Binary("max"), [a, b]:
            return max(a[0], b[0]), max(a[1], b[1])
        case Binary("*" | "/" as op), [a, b] if all(map(math.isfinite, (*a, *b))):
            if op == "*" or b[0] * b[1] > 0:
                corners = [x * y if op == "*" else x / y for x in a for y in b]
                return min(corners), max(corners)
        case Call(_, "neg"), [a]:
            return -a[1], -a[0]
        case Call(_, "fabs"), [a]:
            return 0, max(map(abs, a))
        case Call(_, "trunc"), [a]:
            return min(a[0], 0), max(a[1], 0)
        case Call(_, name), [a] if name in _ROUNDINGS:
            return a[0] + _ROUNDINGS[name][0], a[1] + _ROUNDINGS[name][1]
        case Call(_, name), _:
            return _BOUNDED.get(name, _ANY)
    return _ANY
