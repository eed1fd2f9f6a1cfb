"""Functions of single elements. Their tensors broadcast, and scalars may stand in for some."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import dtypes, expr
from ..ir.arith.type_rules import promoted
from ..ir.dtypes import working_type
from ..ir.errors import ArgumentTypeError
from ..ir.expr import Expr, is_weak_integer, lift
from ..tensor import math, scalar
from ..tensor.broadcast import elementwise
from ..tensor.tensor import Tensor, as_shape
from .precision import fill, is_integer_literal, real_type, with_typed_literals
from .shapes import check_tensor, stage


def apply(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    """The stage of the operator `name`, at least one of whose operands must be a tensor."""
    if not any(isinstance(operand, Tensor) for operand in operands):
        check_tensor(name, operands[0])
    return elementwise(function, operands, f"T_{name}")


def _unary(name: str, function: Callable[[Expr], Any], doc: str = "") -> Callable[[Tensor], Tensor]:
    def operate(x: Tensor) -> Tensor:
        return apply(name, function, x)

    operate.__name__ = operate.__qualname__ = name
    operate.__doc__ = doc or f"te.{name} of each element."
    return operate


def _real(name: str, float_type: Callable[[str], str] = real_type) -> Callable[[Tensor], Tensor]:
    def function(x: Expr) -> Any:
        return getattr(math, name)(expr.cast(x, float_type(x.dtype)))

    return _unary(name, function, f"te.{name} of each element. Integers give floats.")


def _binary(name: str, function: Callable[[Any, Any], Any], doc: str) -> Callable[..., Tensor]:
    def operate(lhs: Any, rhs: Any) -> Tensor:
        for operand in (lhs, rhs):
            if not expr.is_operand(operand):  # else == would compare the objects
                check_tensor(name, operand)
        return apply(name, function, lhs, rhs)

    operate.__name__ = operate.__qualname__ = name
    operate.__doc__ = f"{doc}, element by element, with broadcasting."
    return operate


def _typed(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(*with_typed_literals(a, b))


def _numeric(
    of_integers: Callable[[Expr, Expr], Expr], of_floats: Callable[[Expr, Expr], Expr]
) -> Callable[[Any, Any], Expr]:
    """A function of several steps, which rounds once. Two bools count as int8, as in NumPy."""

    def function(lhs: Any, rhs: Any) -> Expr:
        a, b = promoted(*with_typed_literals(lhs, rhs))
        dtype = "int8" if a.dtype == dtypes.BOOL else a.dtype
        steps = of_floats if dtypes.is_float(dtype) else of_integers
        return expr.cast(steps(*(expr.cast(each, working_type(dtype)) for each in (a, b))), dtype)

    return function


def _truth(value: Any) -> Expr:
    return expr.cast(value, dtypes.BOOL)


def _sign(x: Expr) -> Expr:
    one, zero = expr.cast(1, x.dtype), expr.cast(0, x.dtype)
    rest = scalar.if_then_else(x.equal(zero), zero, x)
    return scalar.if_then_else(x > zero, one, scalar.if_then_else(x < zero, -one, rest))


def _not_of_bools(name: str, remedy: str, value: Expr) -> Expr:
    if value.dtype == dtypes.BOOL:
        raise ArgumentTypeError(f"{name} needs numbers, not bools. Use {remedy}, or astype.")
    return value


def _quotient(a: Any, b: Any) -> Expr:
    if not any(dtypes.is_float(lift(each).dtype) for each in (a, b)):
        data = (lift(each).dtype for each in (a, b) if not is_weak_integer(each))
        dtype = max(map(real_type, data), key=dtypes.bits)
        a, b = expr.cast(a, dtype), expr.cast(b, dtype)
    return expr.binary("/", a, b)


def _needs_borrow(remainder: Expr, divisor: Expr) -> Expr:
    """Whether C's division, which goes toward zero, has stopped one short of the floor."""
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def _float_remainder(a: Expr, b: Expr) -> Expr:
    remainder = math.fmod(a, b)
    value = scalar.if_then_else(_needs_borrow(remainder, b), remainder + b, remainder)
    return math.copysign(value, b)


def _float_floor_quotient(a: Expr, b: Expr) -> Expr:
    """Through the exact remainder: floor(a / b) is one too large where `a / b` rounds up."""
    remainder = math.fmod(a, b)
    near = (a - remainder) / b
    near = scalar.if_then_else(_needs_borrow(remainder, b), near - 1, near)
    below = math.floor(near)
    whole = scalar.if_then_else(near - below > 0.5, below + 1, below)
    return scalar.if_then_else(b.equal(0), a / b, math.copysign(whole, a / b))


def _greater_of(a: Any, b: Any) -> Expr:
    """A literal below the other's range is raised into it, so that it does not widen the result."""
    a, b = (b, a) if is_integer_literal(a) else (a, b)
    if is_integer_literal(b) and dtypes.is_integer(a.dtype):
        b = max(int(b), dtypes.integer_range(a.dtype)[0])
    return expr.maximum(*with_typed_literals(a, b))


def _lesser_of(a: Any, b: Any) -> Expr:
    a, b = (b, a) if is_integer_literal(a) else (a, b)
    if is_integer_literal(b) and dtypes.is_integer(a.dtype):
        b = min(int(b), dtypes.integer_range(a.dtype)[1])
    return expr.minimum(*with_typed_literals(a, b))


exp, log, log2, log10, sqrt, tanh, sin, cos, tan = map(
    _real, "exp log log2 log10 sqrt tanh sin cos tan".split()
)
rsqrt, erf, sigmoid = (  # NumPy has none of these, so they take torch's types
    _real(name, lambda dtype: dtype if dtypes.is_float(dtype) else "float32")
    for name in "rsqrt erf sigmoid".split()
)
abs, floor, ceil, trunc, isnan, isinf, isfinite = (
    _unary(name, getattr(math, name))
    for name in "abs floor ceil trunc isnan isinf isfinite".split()
)
round = _unary("round", math.nearbyint, "The nearest integer to each element, halves to even.")
identity = _unary("identity", lambda x: x, "A copy.")
negative = _unary(
    "negative", lambda x: _not_of_bools("negative", "logical_not", -x), "Each element, negated."
)
sign = _unary("sign", _sign, "-1, 0 or 1 for each element. NaN stays.")
logical_not = _unary("logical_not", lambda x: ~_truth(x), "Whether each element is zero.")

add = _binary("add", _typed(operator.add), "lhs + rhs")
subtract = _binary(
    "subtract", _typed(lambda a, b: _not_of_bools("subtract", "not_equal", a - b)), "lhs - rhs"
)
multiply = _binary("multiply", _typed(operator.mul), "lhs * rhs")
divide = _binary("divide", _quotient, "lhs / rhs, as floats")
floor_divide = _binary(
    "floor_divide", _numeric(operator.floordiv, _float_floor_quotient), "lhs // rhs"
)
floor_mod = _binary("floor_mod", _numeric(operator.mod, _float_remainder), "lhs % rhs")
power = _binary("power", _numeric(operator.pow, operator.pow), "lhs ** rhs")
maximum = _binary("maximum", _greater_of, "The greater of two values, or NaN")
minimum = _binary("minimum", _lesser_of, "The lesser of two values, or NaN")
equal = _binary("equal", _typed(operator.eq), "lhs == rhs")
not_equal = _binary("not_equal", _typed(operator.ne), "lhs != rhs")
less = _binary("less", _typed(operator.lt), "lhs < rhs")
less_equal = _binary("less_equal", _typed(operator.le), "lhs <= rhs")
greater = _binary("greater", _typed(operator.gt), "lhs > rhs")
greater_equal = _binary("greater_equal", _typed(operator.ge), "lhs >= rhs")
logical_and = _binary("logical_and", lambda a, b: _truth(a) & _truth(b), "Whether both are nonzero")
logical_or = _binary("logical_or", lambda a, b: _truth(a) | _truth(b), "Whether either is nonzero")


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` is nonzero, else `y`."""

    def choose(test: Any, a: Any, b: Any) -> Expr:
        return scalar.if_then_else(_truth(test), *with_typed_literals(a, b))

    return apply("where", choose, condition, x, y)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Each element, converted as by astype."""
    return apply("cast", lambda value: value.astype(dtype), x)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    """minimum(maximum(x, a_min), a_max). A bound may be None."""
    check_tensor("clip", x)

    def clipped(value: Expr, low: Any, high: Any) -> Expr:
        if any(isinstance(bound, float | np.floating) for bound in (low, high)):
            value = expr.cast(value, real_type(value.dtype))
        value = value if low is None else _greater_of(value, low)
        return value if high is None else _lesser_of(value, high)

    return apply("clip", clipped, x, a_min, a_max)


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor with one value everywhere."""
    value = fill("full", "fill_value", fill_value, dtypes.canonical(dtype))
    return stage(as_shape(shape, "full"), lambda *_: value, "T_full", "elemwise")


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """A tensor of the shape and dtype of `x`, with one value everywhere."""
    check_tensor("full_like", x)
    return full(x.shape, x.dtype, fill_value)
