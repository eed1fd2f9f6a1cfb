"""The type in which an operator works on operands of different types, or on literals."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from .. import dtypes
from ..dtypes import BOOL
from ..errors import ArgumentError, ArgumentTypeError
from ..expr import (
    COMPARISONS,
    FOLD,
    Call,
    Const,
    Expr,
    Operand,
    Weak,
    as_weak,
    binary,
    branches,
    cast,
    constant,
    is_weak_integer,
    lift,
    maximum,
    minimum,
    same_typed,
)
from ..node import postorder

_SIZED_INTEGERS = frozenset(dtypes.SIGNED + dtypes.UNSIGNED)
_MODULAR = frozenset("+-*&|^")
"""Their low bits depend on the operands' low bits alone, whatever the signs."""


def _operate(op: str, *operands: Any) -> Expr:
    if op in ("neg", "abs"):
        return in_common_type(_negate if op == "neg" else _magnitude, *operands)
    left, right = operands
    if op == "**":
        return _power(left, right)
    a, b = lift(left), lift(right)
    if a.dtype != b.dtype and {a.dtype, b.dtype} <= _SIZED_INTEGERS:
        if op in ("<<", ">>"):
            return _shift(op, left, right)
        if dtypes.is_signed(a.dtype) != dtypes.is_signed(b.dtype):
            return _of_mixed_signs(op, left, right)
    return in_common_type(partial(same_typed, op), left, right)


Operand.by_type_rules = _operate


def common_type(*values: Any) -> str:
    """The type in which `values` are combined."""
    weak = [found for value in values if (found := as_weak(value)) is not None]
    kinds = [lift(value).dtype for value in values if as_weak(value) is None]
    if floats := list(filter(dtypes.is_float, kinds)):
        floats += ["float32" for each in weak if each.single is not None]
        return reduce(dtypes.promote, floats)
    if weak:
        return "float32"
    if unsigned := [dtype for dtype in kinds if dtype in dtypes.UNSIGNED]:
        widest = max(unsigned, key=dtypes.bits)
        kinds = [widest if _adopts(v, widest) else t for v, t in zip(values, kinds, strict=True)]
    return reduce(dtypes.promote, kinds)


def _adopts(value: Any, dtype: str) -> bool:
    """Whether the integer `value` takes the unsigned type `dtype` of an operand beside it."""
    expr = lift(value)
    is_wider = dtypes.bits(expr.dtype) > dtypes.bits(dtype) and not isinstance(value, numbers.Real)
    if dtypes.bits(dtype) < 32 or is_wider or not is_weak_integer(value):
        return False
    choices = postorder([expr], operands=branches)
    return all(dtypes.fits(each.value, dtype) for each in choices if isinstance(each, Const))


def promoted(*values: Any) -> list[Expr]:
    """The values, converted to their common type."""
    dtype = common_type(*values)
    return [cast(value, dtype) for value in values]


def in_common_type(function: Callable[..., Expr], *values: Any) -> Expr:
    """`function` of the promoted values. Among weak floats and integers, it is a weak float."""
    weak = [found for value in values if (found := as_weak(value)) is not None]
    others = [lift(value) for value in values if as_weak(value) is None]
    if not weak or any(dtypes.is_float(each.dtype) for each in others):
        return function(*promoted(*values))
    double = function(*(cast(value, "float64") for value in values))
    has_single = any(each.single is not None for each in weak)
    if not has_single and (double.dtype == BOOL or all(map(is_weak_integer, others))):
        return double if double.dtype == BOOL else Weak(double, None)
    single = function(*promoted(*values))
    return single if single.dtype == BOOL else Weak(double, single)


def _shift(op: str, left: Any, right: Any) -> Expr:
    """In the type of `left`, unless a literal, an axis or a size on either side widens that."""
    value, count = lift(left), lift(right)
    dtype = value.dtype
    if is_weak_integer(right):
        dtype = dtype if dtypes.bits(dtype) >= 32 else "int32"
    elif is_weak_integer(left) and dtypes.bits(count.dtype) >= dtypes.bits(dtype):
        is_literal = isinstance(value, Const) and dtypes.fits(value.value, count.dtype)
        dtype = count.dtype if is_literal or dtypes.is_signed(count.dtype) else dtype
    if dtypes.bits(count.dtype) > dtypes.bits(dtype):  # a count that is too long must stay so
        count = minimum(cast(count, f"uint{dtypes.bits(count.dtype)}"), dtypes.bits(dtype))
    return same_typed(op, cast(value, dtype), cast(count, dtype))


def _of_mixed_signs(op: str, left: Any, right: Any) -> Expr:
    """Comparisons, min and max go by value, also where neither type has the other's values."""
    is_left_signed = dtypes.is_signed(lift(left).dtype)
    given = (left, right) if is_left_signed else (right, left)
    signed, unsigned = map(lift, given)
    is_wide = unsigned.dtype == "uint64"
    is_literal = isinstance(signed, Const) and _adopts(given[0], unsigned.dtype)

    def ordered(a: Expr, b: Expr) -> Expr:
        return same_typed(op, a, b) if is_left_signed else same_typed(op, b, a)

    if is_literal or op not in (*COMPARISONS, "min", "max"):
        if is_wide and op in _MODULAR and any(isinstance(e, numbers.Integral) for e in given):
            return ordered(cast(signed, "uint64"), unsigned)  # as in x & ~255, or a hash's factor
        return same_typed(op, *promoted(left, right))
    if op == "max" and (is_wide or _adopts(maximum(given[0], 0), unsigned.dtype)):
        return ordered(cast(maximum(signed, constant(0, signed.dtype)), unsigned.dtype), unsigned)
    if not is_wide:
        dtype = dtypes.promote(signed.dtype, unsigned.dtype)
        return ordered(cast(signed, dtype), cast(unsigned, dtype))
    if op == "min":
        lowered = minimum(unsigned, dtypes.integer_range("int64")[1])
        return ordered(cast(signed, "int64"), cast(lowered, "int64"))
    is_negative, as_unsigned = signed < 0, ordered(cast(signed, "uint64"), unsigned)
    if FOLD[op](*((-1, 0) if is_left_signed else (0, -1))):
        return is_negative | as_unsigned
    return ~is_negative & as_unsigned


def _power(base: Any, exponent: Any) -> Expr:
    def raised(x: Expr, y: Expr) -> Expr:
        if x.dtype == BOOL:
            raise ArgumentTypeError("** needs numbers, not bools. Cast with astype.")
        if not isinstance(y, Const):
            return Call(x.dtype, "pow", (x, y))
        if dtypes.is_float(x.dtype):
            root = Call(x.dtype, "sqrt", (x,))
            quick = {1: x, 2: x * x, 3: x * x * x, -1: 1 / x, 0.5: root}  # as in NumPy or torch
            return quick.get(y.value, Call(x.dtype, "pow", (x, y)))
        if y.value < 0:
            raise ArgumentError(
                f"({x}) ** {y} is a negative power of an integer. Cast it to a float with astype."
            )
        result: Expr = constant(1, x.dtype)
        for bit in f"{y.value:b}":
            result = result * result * x if bit == "1" else result * result
        return result

    return in_common_type(raised, base, exponent)


def _negate(value: Expr) -> Expr:
    if not dtypes.is_float(value.dtype):
        return binary("-", constant(0, value.dtype), value)
    if isinstance(value, Const):
        return Const(-value.value, value.dtype)
    return Call(value.dtype, "neg", (value,))


def _magnitude(value: Expr) -> Expr:
    if dtypes.is_float(value.dtype):
        return Call(value.dtype, "fabs", (value,))
    return maximum(value, -value) if dtypes.is_signed(value.dtype) else value
