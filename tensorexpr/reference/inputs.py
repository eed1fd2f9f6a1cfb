"""The arrays and numbers that a caller gives, checked against their declarations."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir import dtypes
from ..ir.arrays import as_array, numpy_type
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Var
from ..tensor.compute import PlaceholderOp
from ..tensor.tensor import Tensor
from .operators import Array


def read_inputs(inputs: Mapping[Any, Any]) -> tuple[dict[Tensor, Array], dict[Var, Array]]:
    """The arrays, and the value of each variable that is given or is a dimension of one."""
    if not isinstance(inputs, Mapping):
        raise ArgumentTypeError(
            f"evaluate: inputs is a {type(inputs).__name__}. Pass a dict such as {{A: a}}."
        )
    arrays, variables = {}, {}
    for key, value in inputs.items():
        if isinstance(key, Var):
            variables[key] = _as_number(key, value)
        elif isinstance(key, Tensor) and isinstance(key.op, PlaceholderOp):
            arrays[key] = _as_array(key, value)
        else:
            raise ArgumentTypeError(
                f"evaluate: {key!r} cannot be given a value. The keys of inputs are the "
                "placeholders and variables themselves."
            )
    for tensor, array in arrays.items():
        for extent, found in zip(tensor.shape, array.shape, strict=True):
            if isinstance(extent, Var):
                variables.setdefault(extent, np.asarray(found, np.int64))
    return arrays, variables


def _as_number(var: Var, value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    is_float = dtypes.is_float(var.dtype)
    kind: Any = numbers.Real if is_float else numbers.Integral
    if not isinstance(value, kind):
        raise ArgumentTypeError(
            f"evaluate: {var.name} is a scalar of type {var.dtype}, but was given {value!r}. "
            f"Pass {'a number' if is_float else 'an integer'}."
        )
    if is_float:
        overflows = dtypes.limits(var.dtype)[1] < abs(value) < float("inf")
    else:
        overflows = not dtypes.fits(int(value), var.dtype)
    if overflows:
        raise ArgumentError(
            f"evaluate: {var.name} is {value}, outside the range of {var.dtype}. "
            "Declare the variable with a wider dtype."
        )
    return np.asarray(dtypes.convert(value, var.dtype), numpy_type(var.dtype))


def _as_array(tensor: Tensor, value: Any) -> Array:
    try:
        if isinstance(value, list | tuple) or type(value) in (bool, int, float):
            array = np.asarray(value, numpy_type(tensor.dtype))
        else:
            array = as_array(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"evaluate: the value of {tensor.name} is not an array ({error}). Pass a NumPy array."
        ) from None
    if array.dtype.name != tensor.dtype:
        raise ArgumentTypeError(
            f"evaluate: {tensor.name} must have dtype {tensor.dtype}, but the array has dtype "
            f"{array.dtype.name}. Use astype to make it {tensor.dtype}."
        )
    if array.ndim != tensor.ndim:
        raise wrong_shape(tensor, tensor.shape, array)
    return array.astype(tensor.dtype, copy=False)  # in this machine's byte order


def wrong_shape(tensor: Tensor, expected: tuple[object, ...], array: Array) -> ArgumentError:
    return ArgumentError(
        f"evaluate: {tensor.name} must have shape {expected}, but the array has shape "
        f"{array.shape}. Pass an array that fits its declaration, {list(tensor.shape)}."
    )
