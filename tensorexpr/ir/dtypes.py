"""Element types, which are plain strings, and the rules that combine them."""

from __future__ import annotations

import math
import numbers
from fractions import Fraction
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from .errors import ArgumentTypeError

BOOL = "bool"
BFLOAT16 = "bfloat16"
INDEX = "index"
"""An exact integer, held in 64 bits. Lowering gives it to arithmetic on axes and sizes."""
HANDLE = "handle"
"""A pointer, as passed to external C."""


class DType(NamedTuple):
    kind: Literal["bool", "signed", "unsigned", "float", "handle"]
    bits: int
    """The width in memory."""
    c_type: str
    """That of a scalar variable."""
    precision: int = 0
    """The bits of a float's significand, the implicit one included."""
    max_exponent: int = 0
    """A finite float is less than 2 to this power."""
    computed_as: str | None = None
    """If C lacks the type: it is stored as bits, and computed in this one, rounded at each step."""


TYPES = {
    BOOL: DType("bool", 8, "bool"),
    **{f"int{n}": DType("signed", n, f"int{n}_t") for n in (8, 16, 32, 64)},
    **{f"uint{n}": DType("unsigned", n, f"uint{n}_t") for n in (8, 16, 32, 64)},
    "float16": DType("float", 16, "float", 11, 16, computed_as="float32"),
    BFLOAT16: DType("float", 16, "float", 8, 128, computed_as="float32"),
    "float32": DType("float", 32, "float", 24, 128),
    "float64": DType("float", 64, "double", 53, 1024),
    INDEX: DType("signed", 64, "int64_t"),
    HANDLE: DType("handle", 64, "void *"),
}

ELEMENT_TYPES = tuple(name for name in TYPES if name not in (INDEX, HANDLE))
SIGNED, UNSIGNED, FLOATS = (
    tuple(name for name in ELEMENT_TYPES if TYPES[name].kind == kind)
    for kind in ("signed", "unsigned", "float")
)

_ALIASES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": BOOL}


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


def is_stored_as_bits(dtype: str) -> bool:
    return dtype in TYPES and TYPES[dtype].computed_as is not None


def working_type(dtype: str) -> str:
    """The type of the steps toward a result. In float16, 300 * 300 overflows."""
    return TYPES[dtype].computed_as or dtype


def bits(dtype: str) -> int:
    return TYPES[dtype].bits


def itemsize(dtype: str) -> int:
    return TYPES[dtype].bits // 8


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool type."""
    if dtype == BOOL:
        return 0, 1
    if is_signed(dtype):
        return -(1 << bits(dtype) - 1), (1 << bits(dtype) - 1) - 1
    return 0, (1 << bits(dtype)) - 1


@cache
def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if not is_float(dtype):
        return integer_range(dtype)
    greatest = math.ldexp(1 - 2.0 ** -TYPES[dtype].precision, TYPES[dtype].max_exponent)
    return -greatest, greatest


def epsilon(dtype: str) -> float:
    """The distance from 1 to the next float."""
    return 2.0 ** (1 - TYPES[dtype].precision)


def fits(value: int, dtype: str) -> bool:
    low, high = integer_range(dtype)
    return low <= value <= high


def convert(value: float, dtype: str) -> float:
    """`value` as `dtype` holds it: floats round, integers wrap."""
    if dtype == BOOL:
        return bool(value)
    if is_float(dtype):
        return _rounded(value, dtype)
    whole = int(value) if isinstance(value, numbers.Integral) else _truncated(float(value), dtype)
    if dtype == INDEX:
        return whole
    low, high = integer_range(dtype)
    return (whole - low) % (high - low + 1) + low


def _rounded(value: float, dtype: str) -> float:
    """To the nearest, and a tie to even."""
    if not value or not math.isfinite(value):
        return float(value)
    # An integer is rounded once, where a detour through a Python float would round twice.
    exact = Fraction(int(value) if isinstance(value, numbers.Integral) else float(value))
    exponent = max(math.frexp(value)[1], 3 - TYPES[dtype].max_exponent)  # below it, subnormals
    step = Fraction(2) ** (exponent - TYPES[dtype].precision)
    nearest = abs(round(exact / step) * step)
    return math.copysign(nearest if nearest <= limits(dtype)[1] else math.inf, value)


def truncation_type(dtype: str) -> str:
    """The type to which a float is truncated on its way to the integer type `dtype`."""
    return "int32" if bits(dtype) < 32 else "int64" if dtype in ("uint32", INDEX) else dtype


def _truncated(value: float, dtype: str) -> int:
    """NaN, and whatever is out of range, gives the least signed integer, as on x86."""
    step = truncation_type(dtype)
    least = -(1 << bits(step) - 1)
    return int(value) if least <= value < integer_range(step)[1] + 1 else least


def holds(wide: str, narrow: str) -> bool:
    """Whether `wide` has every value of `narrow`. Both are floats, or neither is."""
    if is_float(wide):
        a, b = TYPES[wide], TYPES[narrow]
        return a.precision >= b.precision and a.max_exponent >= b.max_exponent
    return all(fits(end, wide) for end in integer_range(narrow))


def promote(left: str, right: str) -> str:
    """The type in which a binary operation on two tensors' elements is done."""
    if left == right or right == BOOL:
        return left
    if left == BOOL:
        return right
    if HANDLE in (left, right):
        raise ArgumentTypeError("a pointer cannot be used in arithmetic. Offset it in access_ptr.")
    if is_float(left) != is_float(right):
        return left if is_float(left) else right
    if INDEX in (left, right):
        return INDEX
    for common in (left, right, *(FLOATS if is_float(left) else SIGNED)):
        if holds(common, left) and holds(common, right):
            return common
    raise ArgumentTypeError(
        f"{left} and {right} have no common type: no integer holds the values of both. "
        'Cast one with astype("int64") or astype("uint64").'
    )
