"""The dtypes in which operators compute, and those of their results."""

from __future__ import annotations

import math
import numbers
from functools import reduce
from typing import Any

from ..ir import dtypes
from ..ir.arith.type_rules import common_type
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast, constant
from ..tensor.broadcast import elementwise
from ..tensor.tensor import Tensor
from .shapes import check_tensor


def result_type(owner: str, out_dtype: Any, *tensors: Tensor) -> str:
    """`out_dtype`, or by default the tensors' common type."""
    for tensor in tensors:
        check_tensor(owner, tensor)
    if out_dtype is None:
        return reduce(dtypes.promote, (tensor.dtype for tensor in tensors), dtypes.BOOL)
    return dtypes.canonical(out_dtype)


def total_type(data: Tensor, dtype: Any) -> str:
    """`dtype`. By default floats keep theirs, and the others widen to 64 bits."""
    if dtype is not None:
        return dtypes.canonical(dtype)
    if dtypes.is_float(data.dtype):
        return data.dtype
    return "uint64" if data.dtype in dtypes.UNSIGNED else "int64"


def real_type(dtype: str) -> str:
    """The float type in which to work on values of `dtype`, so that integers keep their digits."""
    if dtypes.is_float(dtype):
        return dtype
    return "float32" if dtypes.bits(dtype) <= 16 else "float64"


def is_integer_literal(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def with_typed_literals(*values: Any) -> list[Any]:
    """As in NumPy, an integer literal takes the type of the integers beside it, or else int64.

    One that does not fit is left to widen the result, as in a scalar expression.
    """
    typed = [value for value in values if not is_integer_literal(value)]
    if len(typed) == len(values):
        return typed
    dtype = common_type(*typed) if typed else dtypes.BOOL
    dtype = "int64" if dtype == dtypes.BOOL else dtype

    def adopts(value: Any) -> bool:
        return is_integer_literal(value) and (
            dtypes.is_float(dtype) or dtypes.fits(int(value), dtype)
        )

    return [constant(int(value), dtype) if adopts(value) else value for value in values]


def fill(owner: str, what: str, value: Any, dtype: str) -> Expr:
    """A value to store in a tensor of `dtype`. A fraction is cut off, but nothing wraps."""
    if isinstance(value, numbers.Real) and dtypes.is_integer(dtype):
        number: Any = value
        if not (-math.inf < number < math.inf and dtypes.fits(int(number), dtype)):
            least, greatest = dtypes.integer_range(dtype)
            raise ArgumentError(
                f"{owner}: {what} is {value}, which {dtype} cannot hold. "
                f"Use a value from {least} to {greatest}, or another dtype."
            )
    return cast(value, dtype)


def rounded(tensor: Tensor, dtype: str) -> Tensor:
    """A tensor of the working type in that of the result, with a new stage only if they differ."""
    if tensor.dtype == dtype:
        return tensor
    return elementwise(lambda value: cast(value, dtype), [tensor], "T_cast")
