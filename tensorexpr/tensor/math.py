"""Math functions of scalars."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..ir import dtypes
from ..ir.arith.type_rules import common_type, in_common_type, promoted
from ..ir.errors import ArgumentTypeError
from ..ir.expr import (
    FALSE,
    Call,
    Const,
    Expr,
    Weak,
    binary,
    cast,
    is_operand,
    is_weak_integer,
    lift,
    maximum,
    minimum,
)


def _named(function: Callable[..., Expr], name: str, doc: str) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _call(name: str, *values: Expr) -> Expr:
    match values:
        case [Const(number, "float64")] if name in ("exp", "log", "tanh", "erf"):
            with suppress(ValueError, OverflowError):  # the kernel's own may be some bits off
                return Const(getattr(math, name)(number), "float64")
    return Call(values[0].dtype, name, values)


def _real(name: str) -> Callable[..., Expr]:
    def function(x: Any, span: Any = None) -> Expr:
        if dtypes.is_float(dtype := lift(x).dtype):
            return in_common_type(partial(_call, name), x)
        result = _call(name, cast(x, "float64"))
        return Weak(result, None) if is_weak_integer(x) else cast(result, dtype)

    doc = f"{name}(x), in the dtype of x. That of an integer literal, axis or size is a float."
    return _named(function, name, doc)


def _rounding(name: str, doc: str) -> Callable[..., Expr]:
    def function(x: Any, span: Any = None) -> Expr:
        value = lift(x)
        return in_common_type(partial(_call, name), x) if dtypes.is_float(value.dtype) else value

    return _named(function, name, f"Rounds {doc}. An integer stays as it is.")


def _of_two_floats(name: str) -> Callable[..., Expr]:
    def function(x: Any, y: Any, span: Any = None) -> Expr:
        if not dtypes.is_float(dtype := common_type(x, y)):
            raise ArgumentTypeError(f"{name} needs a float, but got {dtype}. Cast with astype.")
        return in_common_type(partial(_call, name), x, y)

    return _named(function, name, f"C's {name}(x, y), in the common float type.")


exp, exp2, exp10, log, log2, log10, log1p, sqrt, rsqrt, erf, sigmoid = map(
    _real, "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf sigmoid".split()
)
sin, cos, tan, asin, acos, atan = map(_real, "sin cos tan asin acos atan".split())
sinh, cosh, tanh, asinh, acosh, atanh = map(_real, "sinh cosh tanh asinh acosh atanh".split())
fmod, atan2, hypot, copysign = map(_of_two_floats, "fmod atan2 hypot copysign".split())
floor = _rounding("floor", "down")
ceil = _rounding("ceil", "up")
trunc = _rounding("trunc", "toward zero")
round = _rounding("round", "to the nearest integer, halves away from zero")
nearbyint = _rounding("nearbyint", "to the nearest integer, halves to even")


def power(x: Any, y: Any, span: Any = None) -> Expr:
    """`x ** y`."""
    return binary("**", x, y)


def nextafter(x: Any, y: Any, span: Any = None) -> Expr:
    """The float next to x toward y, in their common type."""
    return _of_two_floats("nextafter")(*promoted(x, y))  # a step in a weak double would vanish


def ldexp(x: Any, exponent: Any) -> Expr:
    """x * 2**exponent."""
    if not dtypes.is_float(dtype := lift(x).dtype):
        raise ArgumentTypeError(f"ldexp needs a float, but got {dtype}. Cast with astype.")
    return in_common_type(lambda value: _call("ldexp", value, cast(exponent, "int32")), x)


def abs(x: Any, span: Any = None) -> Expr:
    """The magnitude. The least signed integer stays as it is."""
    return in_common_type(operator.abs, x)


def popcount(x: Any) -> Expr:
    """How many bits of an integer are set."""
    value = lift(x)
    if not dtypes.is_integer(value.dtype):
        raise ArgumentTypeError(
            f"popcount needs an integer, but got {value.dtype}. Cast with astype."
        )
    return Call(value.dtype, "popcount", (value,))


def isnan(x: Any, span: Any = None) -> Expr:
    """Whether x is NaN."""
    value = lift(x)
    return value != value if dtypes.is_float(value.dtype) else FALSE


def isinf(x: Any, span: Any = None) -> Expr:
    """Whether x is an infinity."""
    value = lift(x)
    return abs(value).equal(float("inf")) if dtypes.is_float(value.dtype) else FALSE


def isfinite(x: Any, span: Any = None) -> Expr:
    """Whether x is neither NaN nor an infinity."""
    value = lift(x)
    return abs(value) < float("inf") if dtypes.is_float(value.dtype) else ~FALSE


def clamp(x: Any, low: Any, high: Any) -> Expr:
    """`min(max(x, low), high)`."""
    return minimum(maximum(x, low), high)


def lerp(a: Any, b: Any, weight: Any) -> Expr:
    """`a + (b - a) * weight`, in floats."""
    if not dtypes.is_float(dtype := common_type(a, b, weight)):
        raise ArgumentTypeError(f"lerp needs a float, but got {dtype}. Cast with astype.")
    return in_common_type(lambda x, y, w: x + (y - x) * w, a, b, weight)


def value_and_dtype(first: Any, second: Any) -> tuple[Any, str]:
    """TVM puts the dtype first, and NumPy last."""
    value, dtype = (first, second) if is_operand(first) else (second, first)
    return value, dtypes.canonical(dtype)


def reinterpret(x: Any, dtype: Any) -> Expr:
    """The `dtype` that has the bits of `x`."""
    given, dtype = value_and_dtype(x, dtype)
    value = lift(given)
    if dtypes.bits(dtype) != dtypes.bits(value.dtype) or dtypes.BOOL in (dtype, value.dtype):
        raise ArgumentTypeError(
            f"reinterpret cannot make a {dtype} of {value}, which is {value.dtype}. Use numbers of "
            "equal width, or convert with astype."
        )
    if dtypes.is_float(dtype) and dtypes.is_float(value.dtype) and dtype != value.dtype:
        return reinterpret(reinterpret(value, f"uint{dtypes.bits(dtype)}"), dtype)
    if dtypes.is_float(dtype) == dtypes.is_float(value.dtype):
        return cast(value, dtype)
    return Call(dtype, "reinterpret", (value,))
