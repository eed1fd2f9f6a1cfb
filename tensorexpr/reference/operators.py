"""The IR's operators and math functions, on arrays whose dtypes agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..ir.arrays import astype, numpy_type
from ..ir.dtypes import FLOATS

Array: TypeAlias = NDArray[Any]


BINARY: dict[str, Any] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide,
    "//": np.floor_divide, "%": np.mod,
    "truncdiv": lambda a, b: (a - np.fmod(a, b)) // b, "truncmod": np.fmod,
    "min": np.minimum, "max": np.maximum,
    "&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor,
    "<<": np.left_shift, ">>": np.right_shift,
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal,
}  # fmt: skip


def _round_halves_away(x: Array) -> Any:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x)


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _popcount(x: Array) -> Any:
    return sum((x >> x.dtype.type(bit)) & x.dtype.type(1) for bit in range(8 * x.itemsize))


def _integer_power(x: Array, y: Array) -> Any:
    """A negative power is the reciprocal, rounded toward zero."""
    return np.where(y < 0, (np.abs(x) == 1) * x ** (y & 1), x ** np.maximum(y, 0))


def converted(x: Array, dtype: str) -> Array:
    """A float that is NaN, or too large for int32 or int64, counts as that type's least value."""
    result = numpy_type(dtype)
    if x.dtype.name not in FLOATS or result.kind not in "iu":
        return astype(x, dtype)
    x = x.astype(np.float64)
    if result == np.uint64:
        x = np.where((x >= 2.0**63) & (x < 2.0**64), x - 2.0**64, x)
    signed = np.dtype("int32" if np.can_cast(result, "int32") else "int64")
    limit = -float(np.iinfo(signed).min)
    return np.where(np.abs(x) < limit, x, -limit).astype(signed).astype(result)


_IN_OWN_TYPE: dict[str, Callable[..., Any]] = {
    "neg": np.negative, "fabs": np.fabs, "copysign": np.copysign, "nextafter": np.nextafter,
    "ldexp": np.ldexp, "popcount": _popcount,
}  # fmt: skip

_IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "exp": np.exp, "exp2": np.exp2, "exp10": lambda x: np.power(10.0, x),
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]), "sigmoid": _sigmoid,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "pow": np.power, "fmod": np.fmod, "hypot": np.hypot,
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc,
    "round": _round_halves_away, "nearbyint": np.rint,
}  # fmt: skip
"""Rounded once from float64, these are more accurate than NumPy's narrow versions."""


def math_function(name: str, dtype: str, arguments: list[Array]) -> Array:
    if name == "reinterpret":
        return arguments[0].view(numpy_type(dtype))
    if name in _IN_OWN_TYPE:
        result = _IN_OWN_TYPE[name](*arguments)
    elif name == "pow" and dtype not in FLOATS:
        result = _integer_power(*arguments)
    else:
        result = _IN_FLOAT64[name](*(argument.astype(np.float64) for argument in arguments))
    return astype(np.asarray(result), dtype)
