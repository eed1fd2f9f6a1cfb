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
from ..tensor.broadcast import as_tensor, elementwise
from ..tensor.surrogates import differentiated_as
from ..tensor.tensor import Tensor, as_shape
from .exponentials import exp_minus_one, log_add_exp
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


def binary_operator(
    name: str, function: Callable[[Any, Any], Any], doc: str
) -> Callable[..., Tensor]:
    def operate(lhs: Any, rhs: Any) -> Tensor:
        for operand in (lhs, rhs):
            if not (expr.is_operand(operand) or isinstance(operand, np.ndarray)):
                check_tensor(name, operand)  # else == would compare the objects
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


def _as_floats(a: Any, b: Any) -> tuple[Any, Any]:
    if not any(dtypes.is_float(lift(each).dtype) for each in (a, b)):
        data = (lift(each).dtype for each in (a, b) if not is_weak_integer(each))
        dtype = max(map(real_type, data), key=dtypes.bits)
        a, b = expr.cast(a, dtype), expr.cast(b, dtype)
    return a, b


def _of_floats(function: Callable[[Expr, Expr], Expr]) -> Callable[[Any, Any], Expr]:
    """A function of several steps, for which integers become floats as in `divide`."""
    return lambda a, b: _numeric(function, function)(*_as_floats(a, b))


def _expm1(x: Expr) -> Expr:
    dtype = real_type(x.dtype)
    return expr.cast(exp_minus_one(expr.cast(x, working_type(dtype))), dtype)


def _needs_borrow(remainder: Expr, divisor: Expr) -> Expr:
    """Whether C's division, which goes toward zero, has stopped one short of the floor."""
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def _float_remainder(a: Expr, b: Expr) -> Expr:
    remainder = math.fmod(a, b)
    value = scalar.if_then_else(_needs_borrow(remainder, b), remainder + b, remainder)
    # A zero takes the sign of b, but not by copysign, which has no slope there.
    return scalar.if_then_else(b < 0, -(0 - value), 0 - -value)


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
exp2, log1p, asin, acos, atan, sinh, cosh, asinh, acosh, atanh = map(
    _real, "exp2 log1p asin acos atan sinh cosh asinh acosh atanh".split()
)
expm1 = _unary(
    "expm1", _expm1, "exp(x) - 1 of each element, accurate near 0. Integers give floats."
)
reciprocal = _unary(
    "reciprocal",
    lambda x: 1 / expr.cast(x, real_type(x.dtype)),
    "1 / x of each element, as floats.",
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

add = binary_operator("add", _typed(operator.add), "lhs + rhs")
subtract = binary_operator(
    "subtract", _typed(lambda a, b: _not_of_bools("subtract", "not_equal", a - b)), "lhs - rhs"
)
multiply = binary_operator("multiply", _typed(operator.mul), "lhs * rhs")
divide = binary_operator(
    "divide", lambda a, b: expr.binary("/", *_as_floats(a, b)), "lhs / rhs, as floats"
)
floor_divide = binary_operator(
    "floor_divide", _numeric(operator.floordiv, _float_floor_quotient), "lhs // rhs"
)
floor_mod = binary_operator("floor_mod", _numeric(operator.mod, _float_remainder), "lhs % rhs")
fmod = binary_operator(
    "fmod", _numeric(scalar.truncmod, math.fmod), "The remainder with the sign of lhs"
)
atan2 = binary_operator("atan2", _of_floats(math.atan2), "The angle of the point (rhs, lhs)")
hypot = binary_operator("hypot", _of_floats(math.hypot), "The length of the vector (lhs, rhs)")
copysign = binary_operator("copysign", _of_floats(math.copysign), "lhs with the sign of rhs")
logaddexp = binary_operator("logaddexp", _of_floats(log_add_exp), "log(exp(lhs) + exp(rhs))")
power = binary_operator("power", _numeric(operator.pow, operator.pow), "lhs ** rhs")
maximum = binary_operator("maximum", _greater_of, "The greater of two values, or NaN")
minimum = binary_operator("minimum", _lesser_of, "The lesser of two values, or NaN")
equal = binary_operator("equal", _typed(operator.eq), "lhs == rhs")
not_equal = binary_operator("not_equal", _typed(operator.ne), "lhs != rhs")
less = binary_operator("less", _typed(operator.lt), "lhs < rhs")
less_equal = binary_operator("less_equal", _typed(operator.le), "lhs <= rhs")
greater = binary_operator("greater", _typed(operator.gt), "lhs > rhs")
greater_equal = binary_operator("greater_equal", _typed(operator.ge), "lhs >= rhs")
logical_and = binary_operator(
    "logical_and", lambda a, b: _truth(a) & _truth(b), "Whether both are nonzero"
)
logical_or = binary_operator(
    "logical_or", lambda a, b: _truth(a) | _truth(b), "Whether either is nonzero"
)
logical_xor = binary_operator(
    "logical_xor", lambda a, b: _truth(a) != _truth(b), "Whether just one is nonzero"
)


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

    operands = list(map(as_tensor, (x, a_min, a_max)))
    return differentiated_as(apply("clip", clipped, *operands), apply, "clip", _chosen, *operands)


def _chosen(value: Expr, low: Any, high: Any) -> Expr:
    """As in torch, a value that lies on a bound keeps its whole slope."""
    value = value if low is None else scalar.if_then_else(value < low, low, value)
    return value if high is None else scalar.if_then_else(value > high, high, value)


def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor with one value everywhere."""
    value = fill("full", "fill_value", fill_value, dtypes.canonical(dtype))
    return stage(as_shape(shape, "full"), lambda *_: value, "T_full", "elemwise")


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """A tensor of the shape and dtype of `x`, with one value everywhere."""
    check_tensor("full_like", x)
    return full(x.shape, x.dtype, fill_value)
