"""Variables, constants, conditions, divisions and calls of external code."""

from __future__ import annotations

import math
import numbers
import re
from functools import partial, reduce
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.arith.polynomial import simplify_node
from ..ir.arith.type_rules import common_type, in_common_type
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import (
    CallSite,
    Const,
    Expr,
    ExternCall,
    SizeVar,
    Text,
    Var,
    binary,
    constant,
    lift,
    select,
)


def var(name: str = "tindex", dtype: Any = "int32", span: Any = None) -> Var:
    """A number that is known only when the kernel is called."""
    return Var(str(name), dtypes.canonical(dtype))


def size_var(name: str = "size", dtype: Any = "int32", span: Any = None) -> SizeVar:
    """A variable that is never negative."""
    return SizeVar(str(name), dtypes.canonical(dtype))


def const(value: Any, dtype: Any = "int32", span: Any = None) -> Const:
    """A constant. With `dtype=None` it has the type of the literal."""
    if isinstance(value, Const):
        value = value.value
    if not isinstance(value, numbers.Real | np.bool_):
        raise ArgumentTypeError(
            f"const needs a number, not {value!r}. Use astype on an expression."
        )
    name = lift(value).dtype if dtype is None else dtypes.canonical(dtype)
    number: Any = value
    if dtypes.is_integer(name) and not (math.isfinite(number) and dtypes.fits(int(number), name)):
        raise ArgumentError(f"the constant {value} does not fit in {name}. Choose a wider dtype.")
    return constant(int(number) if dtypes.is_integer(name) else number, name)


def min_value(dtype: Any, span: Any = None) -> Const:
    """The least finite value of a type."""
    return _extreme(dtypes.canonical(dtype), 0)


def max_value(dtype: Any, span: Any = None) -> Const:
    """The greatest finite value of a type."""
    return _extreme(dtypes.canonical(dtype), 1)


def _extreme(dtype: str, end: int) -> Const:
    return constant(dtypes.limits(dtype)[end], dtype)


def as_condition(value: Any, what: str) -> Expr:
    condition = lift(value)
    if condition.dtype != dtypes.BOOL:
        raise ArgumentTypeError(
            f"{what} needs a bool, but {condition} is {condition.dtype}. Compare it, as in x != 0."
        )
    return condition


def if_then_else(cond: Any, t: Any, f: Any, span: Any = None) -> Expr:
    """`t` where `cond` holds, else `f`. Only the chosen one is evaluated."""
    return in_common_type(partial(select, as_condition(cond, "if_then_else")), t, f)


def all(*conditions: Any, span: Any = None) -> Expr:
    """Whether every condition holds. All are evaluated."""
    return _connect("&", "all", conditions)


def any(*conditions: Any, span: Any = None) -> Expr:
    """Whether some condition holds. All are evaluated."""
    return _connect("|", "any", conditions)


def _connect(op: str, name: str, conditions: tuple[Any, ...]) -> Expr:
    if not conditions or isinstance(conditions[0], tuple | list):
        raise ArgumentError(
            f"{name} needs its conditions one by one, as in te.{name}(*conditions)."
        )
    terms = (as_condition(condition, name) for condition in conditions)
    return reduce(lambda a, b: simplify_node(binary(op, a, b)), terms)


def floordiv(a: Any, b: Any, span: Any = None) -> Expr:
    """`a // b`."""
    return binary("//", a, b)


def floormod(a: Any, b: Any, span: Any = None) -> Expr:
    """`a % b`."""
    return binary("%", a, b)


def ceildiv(a: Any, b: Any, span: Any = None) -> Expr:
    """The quotient rounded up, for a positive `b`."""
    return floordiv(lift(a) + b - 1, b)


def truncdiv(a: Any, b: Any, span: Any = None) -> Expr:
    """The quotient rounded toward zero, as in C."""
    return binary("truncdiv", a, b)


def truncmod(a: Any, b: Any, span: Any = None) -> Expr:
    """The remainder with the sign of `a`, as in C."""
    return binary("truncmod", a, b)


def div(a: Any, b: Any, span: Any = None) -> Expr:
    """C's `/`, on integers or floats."""
    return binary("/" if dtypes.is_float(common_type(a, b)) else "truncdiv", a, b)


def call_extern(dtype: Any, func_name: str, *args: Any, span: Any = None) -> Expr:
    """A call of a C function. It runs once for each computed element whose branch is taken."""
    if not (isinstance(func_name, str) and re.fullmatch(r"[A-Za-z_]\w*", func_name, re.ASCII)):
        raise ArgumentError(f"call_extern: {func_name!r} is not a C identifier. Name a C function.")
    result = "void" if isinstance(dtype, str) and dtype in ("", "void") else dtypes.canonical(dtype)
    return ExternCall(result, func_name, tuple(map(_argument, args)), CallSite(), False)


def call_packed(func_name: str, *args: Any, span: Any = None) -> Expr:
    """A call of a Python function registered under `func_name`. Buffers arrive as arrays."""
    return ExternCall("int32", str(func_name), tuple(map(_argument, args)), CallSite(), True)


def _argument(value: Any) -> Expr:
    if isinstance(value, str):
        return Text(value)
    return value.as_argument() if hasattr(value, "as_argument") else lift(value)
