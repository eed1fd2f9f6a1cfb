"""Math functions of scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentTypeError
from ..ir.expr import FALSE, Call, Expr, cast, lift, maximum, promoted


def _named(function: Callable[..., Expr], name: str, doc: str) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _real(name: str) -> Callable[..., Expr]:
    def function(x: Any, span: Any = None) -> Expr:
        value = lift(x)
        if dtypes.is_float(value.dtype):
            return Call(value.dtype, name, (value,))
        return cast(Call("float64", name, (cast(value, "float64"),)), value.dtype)

    return _named(function, name, f"{name}(x), in the dtype of x.")


def _rounding(name: str, doc: str) -> Callable[..., Expr]:
    def function(x: Any, span: Any = None) -> Expr:
        value = lift(x)
        return Call(value.dtype, name, (value,)) if dtypes.is_float(value.dtype) else value

    return _named(function, name, f"Rounds {doc}. An integer stays as it is.")


def _of_two_floats(name: str) -> Callable[..., Expr]:
    def function(x: Any, y: Any, span: Any = None) -> Expr:
        a, b = promoted(x, y)
        if not dtypes.is_float(a.dtype):
            raise ArgumentTypeError(f"{name} needs a float, but got {a.dtype}. Cast with astype.")
        return Call(a.dtype, name, (a, b))

    return _named(function, name, f"C's {name}(x, y), in the common float type.")


exp, exp2, exp10, log, log2, log10, log1p, sqrt, rsqrt, erf, sigmoid = map(
    _real, "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf sigmoid".split()
)
sin, cos, tan, asin, acos, atan = map(_real, "sin cos tan asin acos atan".split())
sinh, cosh, tanh, asinh, acosh, atanh = map(_real, "sinh cosh tanh asinh acosh atanh".split())
power, fmod, atan2, hypot, copysign, nextafter = map(
    _of_two_floats, "pow fmod atan2 hypot copysign nextafter".split()
)
floor = _rounding("floor", "down")
ceil = _rounding("ceil", "up")
trunc = _rounding("trunc", "toward zero")
round = _rounding("round", "to the nearest integer, halves away from zero")
nearbyint = _rounding("nearbyint", "to the nearest integer, halves to even")


def ldexp(x: Any, exponent: Any) -> Expr:
    """x * 2**exponent."""
    value = lift(x)
    if not dtypes.is_float(value.dtype):
        raise ArgumentTypeError(f"ldexp needs a float, but got {value.dtype}. Cast with astype.")
    return Call(value.dtype, "ldexp", (value, cast(exponent, "int32")))


def abs(x: Any, span: Any = None) -> Expr:
    """The magnitude. The least signed integer stays as it is."""
    value = lift(x)
    if dtypes.is_float(value.dtype):
        return Call(value.dtype, "fabs", (value,))
    return maximum(value, -value) if dtypes.is_signed(value.dtype) else value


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
