"""The IR's operators and math functions, on arrays whose dtypes agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..ir.dtypes import HANDLE, INDEX

Array: TypeAlias = NDArray[Any]


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype("int64" if dtype in (INDEX, HANDLE, "void") else dtype)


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
    if name in _IN_OWN_TYPE:
        result = _IN_OWN_TYPE[name](*arguments)
    else:
        result = _IN_FLOAT64[name](*(argument.astype(np.float64) for argument in arguments))
    return np.asarray(result).astype(dtype, copy=False)
