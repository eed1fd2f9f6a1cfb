"""Functions of the bits of single elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ..ir import dtypes
from ..ir.arith.type_rules import promoted
from ..ir.errors import ArgumentTypeError
from ..ir.expr import Expr, cast
from ..tensor import math
from ..tensor.tensor import Tensor
from .elementwise import apply, binary_operator
from .precision import with_typed_literals


def _whole(name: str, value: Expr) -> Expr:
    if dtypes.is_float(value.dtype):
        raise ArgumentTypeError(
            f"{name} needs integers or bools, not {value.dtype}. Use astype, or reinterpret."
        )
    return value


def _bitwise(name: str, function: Callable[[Expr, Expr], Expr], doc: str) -> Callable[..., Tensor]:
    def of_bits(lhs: Any, rhs: Any) -> Expr:
        return function(*(_whole(name, each) for each in promoted(*with_typed_literals(lhs, rhs))))

    return binary_operator(name, of_bits, doc)


def _shift(function: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """In the operands' own type, where a scalar expression would widen. Bools count as int8."""

    def shifted(value: Expr, count: Expr) -> Expr:
        dtype = "int8" if value.dtype == dtypes.BOOL else value.dtype
        return cast(function(cast(value, dtype), cast(count, dtype)), dtype)

    return shifted


bitwise_and = _bitwise("bitwise_and", operator.and_, "lhs & rhs")
bitwise_or = _bitwise("bitwise_or", operator.or_, "lhs | rhs")
bitwise_xor = _bitwise("bitwise_xor", operator.xor, "lhs ^ rhs")
left_shift = _bitwise("left_shift", _shift(operator.lshift), "lhs << rhs")
right_shift = _bitwise("right_shift", _shift(operator.rshift), "lhs >> rhs")


def bitwise_not(x: Tensor) -> Tensor:
    """Each element with its bits inverted."""
    return apply("bitwise_not", lambda value: ~_whole("bitwise_not", value), x)


def reinterpret(x: Tensor, dtype: Any) -> Tensor:
    """The bits of each element as a `dtype` of the same width."""
    return apply("reinterpret", lambda value: math.reinterpret(value, dtype), x)
