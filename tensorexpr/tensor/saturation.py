"""Arithmetic and conversions that stop at the ends of a type's range instead of wrapping.

Each is written in its operands' own width, so that a vector keeps all its lanes.
"""

from __future__ import annotations

from typing import Any

from ..ir import dtypes
from ..ir.arith.type_rules import common_type
from ..ir.errors import ArgumentTypeError
from ..ir.expr import Const, Expr, cast, constant, is_weak_integer, lift, maximum, minimum, select
from .math import clamp, isnan, value_and_dtype


def saturating_add(a: Any, b: Any) -> Expr:
    """`a + b` in the type of the integers, or the end of its range that is nearest."""
    return _saturated("+", a, b)


def saturating_sub(a: Any, b: Any) -> Expr:
    """`a - b` in the type of the integers, or the end of its range that is nearest."""
    return _saturated("-", a, b)


def _saturated(op: str, left: Any, right: Any) -> Expr:
    typed = [each for each in (left, right) if not is_weak_integer(each)]
    dtype, wide = common_type(*(typed or (left, right))), common_type(left, right)
    if not dtypes.is_integer(wide) or dtype == dtypes.BOOL:
        raise ArgumentTypeError(
            f"saturating arithmetic needs integers, but ({lift(left)}) {op} ({lift(right)}) has "
            f"{dtype if dtypes.is_integer(wide) else wide}. Cast with astype."
        )
    if all(_fits(lift(each), dtype) for each in (left, right)):
        wide = dtype
    return saturating_cast(_in_one_type(op, cast(left, wide), cast(right, wide)), dtype)


def _fits(value: Expr, dtype: str) -> bool:
    if isinstance(value, Const):
        return dtypes.fits(value.value, dtype)
    return dtypes.holds(dtype, value.dtype)


def _in_one_type(op: str, a: Expr, b: Expr) -> Expr:
    """`b` is first cut to the room that `a` leaves."""
    if not dtypes.is_signed(a.dtype):
        return a + minimum(b, ~a) if op == "+" else maximum(a, b) - b
    low, high, zero, less = (constant(n, a.dtype) for n in (*dtypes.integer_range(a.dtype), 0, -1))
    if op == "+":
        return a + clamp(b, low - minimum(a, zero), high - maximum(a, zero))
    return a - clamp(b, maximum(a, less) - high, minimum(a, less) - low)


def saturating_cast(x: Any, dtype: Any) -> Expr:
    """`x` as a `dtype`, or the end of its range that is nearest. NaN as an integer is 0."""
    given, dtype = value_and_dtype(x, dtype)
    value = lift(given)
    if dtypes.BOOL in (dtype, value.dtype):
        return cast(value, dtype)
    if dtypes.is_float(value.dtype) and not dtypes.is_float(dtype):
        return _float_to_integer(cast(value, dtypes.working_type(value.dtype)), dtype)
    (low, high), (least, greatest) = dtypes.limits(dtype), dtypes.limits(value.dtype)
    if dtypes.is_float(value.dtype) and greatest > high:  # bfloat16 lacks float16's ends
        value = cast(value, dtypes.promote(value.dtype, dtype))
    if least < low:
        value = maximum(value, constant(low, value.dtype))
    if greatest > high:
        value = minimum(value, constant(high, value.dtype))
    return cast(value, dtype)


def _float_to_integer(value: Expr, dtype: str) -> Expr:
    low, high = dtypes.integer_range(dtype)
    if dtypes.bits(dtype) < 32:  # NaN becomes the least int32, whose low bits are 0
        return cast(clamp(value, float(low), float(high)), dtype)
    inside = cast(maximum(value, float(low)), dtype)
    limited = select(value >= float(high + 1), constant(high, dtype), inside)
    return select(isnan(value), constant(0, dtype), limited)
