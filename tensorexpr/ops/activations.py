"""The rectifier and its relatives, accurate far into their tails."""

from __future__ import annotations

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

from ..ir.dtypes import working_type
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast, maximum, minimum
from ..tensor import math
from ..tensor.scalar import if_then_else
from ..tensor.surrogates import differentiated_as
from ..tensor.tensor import Tensor
from .elementwise import apply
from .exponentials import exp_minus_one, log_add_exp, polynomial
from .operands import takes_arrays
from .shapes import check_float, check_tensor, one_axis
from .transforms import expand_dims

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


def _with_slope(result: Tensor, plain: Callable[..., Expr], x: Tensor, *numbers: Any) -> Tensor:
    return differentiated_as(result, _plainly, plain, x, *numbers)


def _plainly(plain: Callable[..., Expr], x: Tensor, *numbers: Any) -> Tensor:
    return _activation("plain", lambda value: plain(value, *numbers), x)


def _plain_relu(x: Expr) -> Expr:
    return if_then_else(x <= 0, 0, x)


def _plain_hardsigmoid(x: Expr, alpha: Any, beta: Any) -> Expr:
    scaled, offset = x * cast(alpha, x.dtype), cast(beta, x.dtype)  # an FMA would move the kinks
    return if_then_else(scaled <= -offset, 0, if_then_else(scaled < 1 - offset, scaled + offset, 1))


def _plain_hardswish(x: Expr) -> Expr:
    return if_then_else(x <= -3, 0, if_then_else(x < 3, x * (x + 3) * (1 / 6), x))


def _plain_gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "none":
        return x * (math.erf(x * sqrt(0.5)) * 0.5 + 0.5)
    return x * math.sigmoid(x * (x * x * 0.044715 + 1) * sqrt(8 / pi))


def _plain_silu(x: Expr) -> Expr:
    return x * math.sigmoid(x)


def _gated(x: Expr, shortfall: Callable[[Expr], Expr]) -> Expr:
    """x F(x) for a symmetric distribution function F, given `shortfall(y)` = y F(-y).

    That is relu(x) less the shortfall at |x|, in which nothing cancels. An infinite x would
    meet a factor of zero there, so it is held at a finite value.
    """
    size = if_then_else(math.abs(x) > _FAR, _FAR, math.abs(x))
    return if_then_else(x < 0, -0.0, x) - shortfall(size)


def _normal_shortfall(y: Expr) -> Expr:
    u = y / (y + 4)
    return u * polynomial(u, _NORMAL_TAIL[y.dtype]) * math.exp(y * y * -0.5)


def _logistic_shortfall(y: Expr) -> Expr:
    root = math.exp(y * -0.5)  # exp(-y) would underflow before y exp(-y) does
    return y * root / (root * root + 1) * root


def _cubic_shortfall(y: Expr) -> Expr:
    """(1 + tanh(u)) / 2 is the logistic function of 2 u."""
    scale = -sqrt(8 / pi)
    small = math.exp(y * (y * y * (0.044715 * scale) + scale))
    return y * small / (small + 1)


def _mish(x: Expr) -> Expr:
    """With p = 1 + exp(x), tanh(log(p)) is (p^2 - 1) / (p^2 + 1). From 20 on that is 1."""
    power = math.exp(minimum(x, 20))
    excess = power * (power + 2)
    return maximum(x, -_FAR) * (excess / (excess + 2))


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    result = apply("relu", lambda value: maximum(value, cast(0, value.dtype)), x)
    return _with_slope(result, _plain_relu, x)


def leaky_relu(x: Tensor, alpha: Any) -> Tensor:
    """x where it is positive, else alpha * x."""
    return _activation("leaky_relu", lambda v: if_then_else(v > 0, v, v * cast(alpha, v.dtype)), x)


@takes_arrays
def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """x where it is positive, else slope * x. A vector of slopes lies along `axis`."""
    check_tensor("prelu", x)
    check_tensor("prelu", slope)
    if slope.ndim == 1 and x.ndim > 1 and (after := x.ndim - 1 - one_axis("prelu", axis, x.ndim)):
        slope = expand_dims(slope, 1, after)
    return apply("prelu", lambda v, a: if_then_else(v > 0, v, v * cast(a, v.dtype)), x, slope)


def elu(x: Tensor, alpha: Any = 1.0) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return _activation(
        "elu", lambda v: if_then_else(v > 0, v, exp_minus_one(v) * cast(alpha, v.dtype)), x
    )


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return _activation("softplus", lambda v: log_add_exp(v, cast(0, v.dtype)), x)


def hardsigmoid(x: Tensor, alpha: Any = 1 / 6, beta: Any = 0.5) -> Tensor:
    """alpha * x + beta, clipped to lie from 0 to 1."""
    result = _activation(
        "hardsigmoid", lambda v: math.clamp(v * cast(alpha, v.dtype) + cast(beta, v.dtype), 0, 1), x
    )
    return _with_slope(result, _plain_hardsigmoid, x, alpha, beta)


def hardswish(x: Tensor) -> Tensor:
    """x * hardsigmoid(x)."""
    result = _activation(
        "hardswish", lambda v: maximum(v, -3) * math.clamp((v + 3) * (1 / 6), 0, 1), x
    )
    return _with_slope(result, _plain_hardswish, x)


def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return _activation("mish", _mish, x)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the standard normal distribution function of x, or its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f'gelu: approximate is {approximate!r}. Use "none" or "tanh".')
    shortfall = _normal_shortfall if approximate == "none" else _cubic_shortfall
    result = _activation("gelu", lambda value: _gated(value, shortfall), x)
    return _with_slope(result, _plain_gelu, x, approximate)


def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    result = _activation("silu", lambda value: _gated(value, _logistic_shortfall), x)
    return _with_slope(result, _plain_silu, x)
