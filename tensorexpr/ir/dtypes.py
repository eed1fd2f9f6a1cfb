"""Element types, which are plain strings, and the rules that combine them."""

from __future__ import annotations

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
    """`value` as `dtype` holds it: floats round, integers truncate and wrap."""
    if dtype == BOOL:
        return bool(value)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    if dtype == INDEX:
        return int(value)
    low, high = integer_range(dtype)
    return (int(value) - low) % (high - low + 1) + low


def promote(left: str, right: str) -> str:
    """The type in which a binary operation is done."""
    if left == right or right == BOOL:
        return left
    if left == BOOL:
        return right
    if HANDLE in (left, right):
        raise ArgumentTypeError("a pointer cannot be used in arithmetic. Offset it in access_ptr.")
    if INDEX in (left, right):
        other = right if left == INDEX else left
        return other if is_float(other) else INDEX
    return max(left, right, key=lambda t: (is_float(t), bits(t), t in UNSIGNED))
