"""Functions of single elements. Their tensors broadcast, and scalars may stand in for some."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..ir import dtypes, expr
from ..ir.expr import Expr
from ..tensor import math, scalar
from ..tensor.broadcast import elementwise
from ..tensor.tensor import Tensor, as_shape
from .shapes import check_float, check_tensor, stage


def _apply(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    if not any(isinstance(operand, Tensor) for operand in operands):
        check_tensor(name, operands[0])
    return elementwise(function, operands, f"T_{name}")


def _unary(name: str, function: Callable[[Expr], Any], doc: str = "") -> Callable[[Tensor], Tensor]:
    def apply(x: Tensor) -> Tensor:
        return _apply(name, function, x)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = doc or f"te.{name} of each element."
    return apply


def _binary(name: str, function: Callable[[Any, Any], Any], doc: str) -> Callable[..., Tensor]:
    def apply(lhs: Any, rhs: Any) -> Tensor:
        return _apply(name, function, lhs, rhs)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"{doc}, element by element, with broadcasting."
    return apply


def _truth(value: Any) -> Expr:
    return expr.cast(value, dtypes.BOOL)


def _sign(x: Expr) -> Expr:
    one, zero = expr.cast(1, x.dtype), expr.cast(0, x.dtype)
    return scalar.if_then_else(x > zero, one, scalar.if_then_else(x < zero, -one, x))


abs, exp, log, log2, log10, sqrt, rsqrt, erf, sigmoid, tanh, sin, cos, tan = (
    _unary(name, getattr(math, name))
    for name in "abs exp log log2 log10 sqrt rsqrt erf sigmoid tanh sin cos tan".split()
)
floor, ceil, trunc, round, isnan, isinf, isfinite = (
    _unary(name, getattr(math, name))
    for name in "floor ceil trunc round isnan isinf isfinite".split()
)
identity = _unary("identity", lambda x: x, "A copy.")
negative = _unary("negative", operator.neg, "Each element, negated.")
sign = _unary("sign", _sign, "-1, 0 or 1 for each element. NaN stays.")
logical_not = _unary("logical_not", lambda x: ~_truth(x), "Whether each element is zero.")

add = _binary("add", operator.add, "lhs + rhs")
subtract = _binary("subtract", operator.sub, "lhs - rhs")
multiply = _binary("multiply", operator.mul, "lhs * rhs")
divide = _binary("divide", scalar.div, "lhs / rhs, toward zero for integers")
floor_divide = _binary("floor_divide", scalar.floordiv, "lhs // rhs of integers")
floor_mod = _binary("floor_mod", scalar.floormod, "lhs % rhs of integers")
power = _binary("power", math.power, "lhs to the power rhs")
maximum = _binary("maximum", expr.maximum, "The greater of two values, or NaN")
minimum = _binary("minimum", expr.minimum, "The lesser of two values, or NaN")
equal = _binary("equal", operator.eq, "lhs == rhs")
not_equal = _binary("not_equal", operator.ne, "lhs != rhs")
less = _binary("less", operator.lt, "lhs < rhs")
less_equal = _binary("less_equal", operator.le, "lhs <= rhs")
greater = _binary("greater", operator.gt, "lhs > rhs")
greater_equal = _binary("greater_equal", operator.ge, "lhs >= rhs")
logical_and = _binary("logical_and", lambda a, b: _truth(a) & _truth(b), "Whether both are nonzero")
logical_or = _binary("logical_or", lambda a, b: _truth(a) | _truth(b), "Whether either is nonzero")


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` is nonzero, else `y`."""
    return _apply("where", lambda c, a, b: scalar.if_then_else(_truth(c), a, b), condition, x, y)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Each element, converted as C does."""
    return _apply("cast", lambda value: value.astype(dtype), x)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    """Each element, held between the bounds, in its own dtype. A bound may be None."""
    check_tensor("clip", x)

    def bound(limit: Any) -> Expr:
        if isinstance(limit, int | float) and dtypes.is_integer(x.dtype):
            least, greatest = dtypes.integer_range(x.dtype)
            limit = min(max(limit, least), greatest)
        return expr.cast(limit, x.dtype)

    def clipped(value: Expr, low: Any, high: Any) -> Expr:
        value = value if low is None else expr.maximum(value, bound(low))
        return value if high is None else expr.minimum(value, bound(high))

    return _apply("clip", clipped, x, a_min, a_max)


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor with one value everywhere."""
    value = expr.cast(fill_value, dtypes.canonical(dtype))
    return stage(as_shape(shape, "full"), lambda *_: value, "T_full", "elemwise")


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """A tensor of the shape and dtype of `x`, with one value everywhere."""
    check_tensor("full_like", x)
    return full(x.shape, x.dtype, fill_value)


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return _apply("relu", lambda value: expr.maximum(value, expr.cast(0, value.dtype)), x)


def leaky_relu(x: Tensor, alpha: Any) -> Tensor:
    """x where it is positive, else alpha * x."""
    check_float("leaky_relu", x)
    slope = expr.cast(alpha, x.dtype)
    return _apply(
        "leaky_relu", lambda value: scalar.if_then_else(value > 0, value, value * slope), x
    )


def gelu(x: Tensor) -> Tensor:
    """x times the standard normal distribution function of x."""
    check_float("gelu", x)
    half, scale = expr.cast(0.5, x.dtype), expr.cast(0.5**0.5, x.dtype)
    return _apply("gelu", lambda value: value * half * (1 + math.erf(value * scale)), x)


def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    check_float("silu", x)
    return _apply("silu", lambda value: value * math.sigmoid(value), x)
