"""The rectifier and its relatives, accurate far into their tails."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from ..ir.dtypes import working_type
from ..ir.expr import Expr, cast, maximum
from ..tensor import math
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor
from .elementwise import apply
from .shapes import check_float

# fmt: off
_NORMAL_TAIL = {
    "float32": (
        1.9999996, -4.3830147, 5.2321014, -3.1732953, 0.19345555, 1.0096619, -0.5704766,
        0.08965649,
    ),
    "float64": (
        2.0, -4.383076486423064, 5.233847027177443, -3.1923040550632322, 0.2953957313332576,
        0.7160317591772032, -0.12029958589133176, -0.21803672503101212, -0.0006820834668041306,
        0.06335657128028273, 0.05537022784323239, -0.11562170927143145, 0.24520590953321184,
        -0.5281768914657266, 0.8229443558028857, -0.9697096300655337, 0.863577155997298,
        -0.5476047290889534, 0.22844356852128075, -0.05572564622459862, 0.006007515503963796,
    ),
}
"""(y + 4) exp(y^2 / 2) P(Z > y) for a normal Z, in powers of y / (y + 4) from the constant term up.

Each is a minimax fit by Remez exchange, for y up to where exp(-y^2 / 2) underflows.
"""
# fmt: on

_FAR = 2000
"""From here on, either tail is zero in every float type."""


def _activation(name: str, function: Callable[[Expr], Expr], x: Tensor) -> Tensor:
    check_float(name, x)
    return apply(name, lambda value: cast(function(cast(value, working_type(x.dtype))), x.dtype), x)


def _gated(x: Expr, shortfall: Callable[[Expr], Expr]) -> Expr:
    """x F(x) for a symmetric distribution function F, given `shortfall(y)` = y F(-y).

    That is relu(x) less the shortfall at |x|, in which nothing cancels. An infinite x would
    meet a factor of zero there, so it is held at a finite value.
    """
    size = if_then_else(math.abs(x) > _FAR, _FAR, math.abs(x))
    return if_then_else(x < 0, -0.0, x) - shortfall(size)


def _normal_shortfall(y: Expr) -> Expr:
    u = y / (y + 4)
    *lower, highest = _NORMAL_TAIL[y.dtype]
    polynomial = reduce(lambda total, each: total * u + each, lower[::-1], cast(highest, y.dtype))
    return u * polynomial * math.exp(y * y * -0.5)


def _logistic_shortfall(y: Expr) -> Expr:
    root = math.exp(y * -0.5)  # exp(-y) would underflow before y exp(-y) does
    return y * root / (root * root + 1) * root


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return apply("relu", lambda value: maximum(value, cast(0, value.dtype)), x)


def leaky_relu(x: Tensor, alpha: Any) -> Tensor:
    """x where it is positive, else alpha * x."""
    return _activation("leaky_relu", lambda v: if_then_else(v > 0, v, v * cast(alpha, v.dtype)), x)


def gelu(x: Tensor) -> Tensor:
    """x times the standard normal distribution function of x."""
    return _activation("gelu", lambda value: _gated(value, _normal_shortfall), x)


def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    return _activation("silu", lambda value: _gated(value, _logistic_shortfall), x)
