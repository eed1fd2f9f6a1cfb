"""Element types, which are plain strings, and the rules that combine them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from .errors import ArgumentTypeError

BOOL = "bool"
INDEX = "index"
"""An exact integer, held in 64 bits. Lowering gives it to arithmetic on axes and sizes."""
HANDLE = "handle"
"""A pointer, as passed to external C."""

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
ELEMENT_TYPES = (BOOL, *SIGNED, *UNSIGNED, *FLOATS)

_ALIASES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": BOOL}
_BITS = {name: np.dtype(name).itemsize * 8 for name in ELEMENT_TYPES} | {INDEX: 64, HANDLE: 64}


def canonical(dtype: Any) -> str:
    """The name of an element type given as a string, a NumPy dtype or a Python type."""
    if dtype is float or dtype is int:
        dtype = dtype.__name__
    if isinstance(dtype, str):
        name = _ALIASES.get(dtype, str(dtype))
    else:
        try:
            name = "None" if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in ELEMENT_TYPES:
        raise ArgumentTypeError(
            f"dtype {name} is not supported. Use one of {', '.join(ELEMENT_TYPES)}."
        )
    return name


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_signed(dtype: str) -> bool:
    return dtype in SIGNED or dtype == INDEX


def is_integer(dtype: str) -> bool:
    return is_signed(dtype) or dtype in UNSIGNED


def bits(dtype: str) -> int:
    """The width in memory."""
    return _BITS[dtype]


def itemsize(dtype: str) -> int:
    return _BITS[dtype] // 8


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool type."""
    if dtype == BOOL:
        return 0, 1
    if is_signed(dtype):
        return -(1 << bits(dtype) - 1), (1 << bits(dtype) - 1) - 1
    return 0, (1 << bits(dtype)) - 1


def fits(value: int, dtype: str) -> bool:
    low, high = integer_range(dtype)
    return low <= value <= high


def convert(value: float, dtype: str) -> float:
    """`value` as `dtype` holds it: floats round, integers wrap."""
    if dtype == BOOL:
        return bool(value)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            # An integer is rounded once, where a detour through a Python float would round twice.
            return float(np.asarray(value).astype(dtype))
    whole = int(value) if isinstance(value, numbers.Integral) else _truncated(float(value), dtype)
    if dtype == INDEX:
        return whole
    low, high = integer_range(dtype)
    return (whole - low) % (high - low + 1) + low


def truncation_type(dtype: str) -> str:
    """The type to which a float is truncated on its way to the integer type `dtype`."""
    return "int32" if bits(dtype) < 32 else "int64" if dtype in ("uint32", INDEX) else dtype


def _truncated(value: float, dtype: str) -> int:
    """NaN, and whatever is out of range, gives the least signed integer, as on x86."""
    step = truncation_type(dtype)
    least = -(1 << bits(step) - 1)
    return int(value) if least <= value < integer_range(step)[1] + 1 else least


def holds(wide: str, narrow: str) -> bool:
    """Whether the integer type `wide` has every value of `narrow`."""
    return all(fits(end, wide) for end in integer_range(narrow))


def promote(left: str, right: str) -> str:
    """The type in which a binary operation on two tensors' elements is done."""
    if left == right or right == BOOL:
        return left
    if left == BOOL:
        return right
    if HANDLE in (left, right):
        raise ArgumentTypeError("a pointer cannot be used in arithmetic. Offset it in access_ptr.")
    if is_float(left) or is_float(right):
        return max(left, right, key=lambda t: (is_float(t), bits(t)))
    if INDEX in (left, right):
        return INDEX
    for common in (left, right, *SIGNED):
        if holds(common, left) and holds(common, right):
            return common
    raise ArgumentTypeError(
        f"{left} and {right} have no common type: no integer holds the values of both. "
        'Cast one with astype("int64") or astype("uint64").'
    )
