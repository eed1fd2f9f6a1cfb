"""Tensors whose values are known when the program is built."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.arrays import as_array, astype
from ..ir.errors import ArgumentTypeError, LimitError
from ..ir.limits import MAX_CONSTANT_BYTES
from .compute import PlaceholderOp
from .tensor import Tensor, as_shape


class WeightOp(PlaceholderOp):
    """An input that the kernel carries: a constant, or a stage that has run at build time."""


class ConstantOp(WeightOp):
    """`value` is read-only, and its own."""

    def __init__(self, name: str, value: np.ndarray[Any, Any]) -> None:
        super().__init__(name, as_shape(value.shape, name), dtypes.canonical(value.dtype))
        self.value = value


def constant(array: Any, dtype: Any = None, name: str = "constant") -> Tensor:
    """A tensor that holds a snapshot of `array`, converted to `dtype` if that is given."""
    try:
        given = as_array(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"constant {name}: its value is not an array ({error}). Pass a NumPy array."
        ) from None
    element = dtypes.canonical(given.dtype if dtype is None else dtype)
    check_constant_size(name, given.size * dtypes.itemsize(element))
    value = astype(given, element, copy=True)
    value.flags.writeable = False
    return ConstantOp(name, value).output(0)


def check_constant_size(name: str, size: int) -> None:
    if size > MAX_CONSTANT_BYTES:
        raise LimitError(
            f"constant {name} would take {size:,} bytes; the limit is {MAX_CONSTANT_BYTES:,}. "
            "Split it, or make it a placeholder."
        )
