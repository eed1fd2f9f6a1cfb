"""From whatever users pass to the dense arrays and exact numbers that C takes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ...ir import dtypes
from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.memory import Buffer
from ...ir.stmt import Scalar
from ..memory import Array, address, aligned_empty
from ..signature import Param, Signature, describe
from .foreign import number_in, view_of
from .mapped import aliases
from .packed import check_packings


def convert(signature: Signature, params: Sequence[Param], args: Sequence[Any]) -> list[Any]:
    """A Python number or a NumPy view for each argument."""
    if len(args) != len(params):
        is_whole = len(params) == len(signature.params)
        remedy = (
            "Pass the outputs too, or use apply, which allocates them."
            if is_whole and len(args) == len(signature.inputs)
            else "Pass one for each, in that order."
            if is_whole
            else "apply takes no outputs: to write into your own, call the kernel itself."
        )
        raise ArgumentTypeError(
            f"{signature.title} takes {len(params)} argument{'s' * (len(params) != 1)} "
            f"({', '.join(map(describe, params))}), but was given {len(args)}. {remedy}"
        )
    values: list[Any] = [
        _as_number(signature.title, param, value)
        if isinstance(param, Scalar)
        else _as_array(signature.title, param, value, param in signature.outputs)
        for param, value in zip(params, args, strict=True)
    ]
    check_packings(signature, params, args, values)
    return values


def _as_number(title: str, scalar: Scalar, value: Any) -> float:
    dtype = scalar.dtype
    if type(value) not in (int, float):
        value = number_in(f"{title}: {scalar.var.name}", value)
    is_float = dtypes.is_float(dtype)
    kinds: Any = (float, numbers.Real) if is_float else (int, numbers.Integral)
    if not isinstance(value, kinds):
        raise ArgumentTypeError(
            f"{title}: {scalar.var.name} is a scalar of type {dtype}, but was given "
            f"a {type(value).__name__}. Pass {'a number' if is_float else 'an integer'}."
        )
    low, high = dtypes.limits(dtype)
    if is_float and not high < abs(value) < math.inf:
        return float(value)
    if not is_float and low <= value <= high:
        return int(value)
    raise ArgumentError(
        f"{title}: {scalar.var.name} is {value}, outside the range of {dtype}, "
        f"{low} to {high}. Declare the variable with a wider dtype."
    )


def _as_array(title: str, buffer: Buffer, value: Any, is_output: bool) -> Array:
    if type(value) is np.ndarray:
        return value
    subject = f"{title}: {buffer.name}"
    if (view := view_of(subject, value, is_output)) is None:
        raise ArgumentTypeError(
            f"{subject} must be an array, but was given a {type(value).__name__}. "
            f"Convert it with np.asarray(..., dtype='{buffer.dtype}')."
        )
    return view


def check_dtypes(signature: Signature, params: Sequence[Param], values: Sequence[Any]) -> None:
    for param, value in zip(params, values, strict=True):
        if isinstance(param, Scalar) or value.dtype == param.dtype:
            continue
        if value.dtype.name != param.dtype:  # the name leaves out the byte order
            remedy = "Allocate it as" if param in signature.outputs else "Use astype to make it"
            raise ArgumentTypeError(
                f"{signature.title}: {param.name} must have dtype {param.dtype}, but the "
                f"array has dtype {value.dtype.name}. {remedy} {param.dtype}."
            )


def is_dense(array: Array) -> bool:
    """Whether C can use the array where it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def check_writable(signature: Signature, values: Sequence[Any]) -> None:
    for param, value in zip(signature.params, values, strict=True):
        if param in signature.outputs and _is_read_only(value):
            raise ArgumentError(
                f"{signature.title}: the output {param.name} is read-only or broadcast. "
                "Pass a writable array, or use apply, which allocates the outputs."
            )
        if param in signature.outputs and _overlaps_itself(value):
            raise ArgumentError(
                f"{signature.title}: elements of the output {param.name} share memory, as in a "
                "sliding window. Pass a copy of it, or use apply, which allocates the outputs."
            )


def _is_read_only(array: Array) -> bool:
    steps = zip(array.shape, array.strides, strict=True)
    repeats = array.size > 0 and any(extent > 1 and stride == 0 for extent, stride in steps)
    return repeats or not array.flags.writeable


def _overlaps_itself(array: Array) -> bool:
    """Strides are regular, so if any two slices along an axis overlap, the first one does."""
    while not array.flags.forc:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _shared_outputs(signature: Signature, first: Buffer, second: Buffer) -> ArgumentError:
    return ArgumentError(
        f"{signature.title}: the outputs {first.name} and {second.name} share memory, so one "
        "would overwrite the other. Pass separate arrays."
    )


def _dense_copy(signature: Signature, buffer: Buffer, array: Array, dtype: Any) -> Array:
    copy = aligned_empty(array.shape, dtype, f"{signature.title}: a dense copy of {buffer.name}")
    copy[...] = array
    return copy


def unalias(signature: Signature, values: Sequence[Any]) -> Sequence[Any]:
    """`values` with a copy in place of each input that is a second map of an output's memory."""
    buffers = {at: p for at, p in enumerate(signature.params) if isinstance(p, Buffer)}
    outputs = [at for at, buffer in buffers.items() if buffer in signature.outputs]
    for output, at in aliases({at: values[at] for at in buffers}, outputs):
        if at in outputs:
            raise _shared_outputs(signature, buffers[output], buffers[at])
        copy = _dense_copy(signature, buffers[at], values[at], values[at].dtype)
        values = [*values[:at], copy, *values[at + 1 :]]
    return values


def stage(signature: Signature, values: Sequence[Any]) -> list[Any]:
    """`values` with a copy in place of each array that is not dense, or that an output overlaps."""
    arrays = {p: v for p, v in zip(signature.params, values, strict=True) if isinstance(p, Buffer)}
    outputs = [buffer for buffer in arrays if buffer in signature.outputs]
    for first, second in combinations(outputs, 2):
        if np.shares_memory(arrays[first], arrays[second]):
            raise _shared_outputs(signature, first, second)
    written = [buffer for buffer in outputs if is_dense(arrays[buffer])]

    def spoils(output: Buffer, buffer: Buffer) -> bool:
        a, b = arrays[output], arrays[buffer]
        is_same = (address(a), a.shape) == (address(b), b.shape)
        return np.may_share_memory(a, b) and not (
            is_same and (output, buffer) in signature.in_place
        )

    def staged(param: Param, value: Any) -> Any:
        if isinstance(param, Scalar):
            return value
        if is_dense(value) and (
            param in signature.outputs or not any(spoils(output, param) for output in written)
        ):
            return value
        # An output is copied too, since an extern may leave part of it as it was.
        return _dense_copy(signature, param, value, param.dtype)

    return list(map(staged, signature.params, values))
