"""exp(x) - 1 and log(1 + x) near 0, from functions that vectorize. The C library's do not."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import factorial

from ..ir.expr import Expr, cast
from ..tensor import math
from ..tensor.scalar import if_then_else

_SERIES_RADIUS, _SERIES_TERMS = 0.7, {"float32": 10, "float64": 17}
"""Beyond the radius, subtracting 1 at most doubles the error of exp."""


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """By Horner's rule. The constant term comes first."""
    *lower, highest = coefficients
    return reduce(lambda total, each: total * x + each, lower[::-1], cast(highest, x.dtype))


def exp_minus_one(x: Expr) -> Expr:
    series = polynomial(x, [1 / factorial(n + 1) for n in range(_SERIES_TERMS[x.dtype])])
    return if_then_else(math.abs(x) < _SERIES_RADIUS, x * series, math.exp(x) - 1)


def log_add_exp(a: Expr, b: Expr) -> Expr:
    """log(exp(a) + exp(b)), in which nothing overflows."""
    # Each branch is smooth, as max and abs are not, so all derivatives are right where a == b.
    high, low = if_then_else(a > b, a, b), if_then_else(a > b, b, a)
    gap = if_then_else(math.isinf(a) & a.equal(b), 0, high - low)
    small = math.exp(-gap)
    total = 1 + small
    # The second term is what rounding `total` has cost its logarithm.
    return high + (math.log(total) + (small - (total - 1)) / total)
