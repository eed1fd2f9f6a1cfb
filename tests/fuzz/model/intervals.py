"""Interval arithmetic in float64: for each element, every float that a right kernel could give.

Rounding is monotonic, so the rounded ends of an interval enclose the rounding of all within it.
That carries an error bound through overflow, underflow and the infinities alike.
"""

import math
from functools import reduce
from typing import NamedTuple

import ml_dtypes
import numpy as np

MATH_ULPS = 4
MAX_ADDITIONS = 8192
"""That any term of a sum may go through: one block of 4,096, and as many among the blocks."""


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    """Both ends are NaN where nothing but NaN is right."""
    nan: np.ndarray
    """Where NaN is right too."""

    def map(self, function):
        return Interval(*map(function, self))

    def holds(self, values):
        return ((self.low <= values) & (values <= self.high)) | (self.nan & np.isnan(values))

    @property
    def is_point(self):
        return (self.low == self.high) & ~self.nan

    @property
    def is_finite(self):
        return np.isfinite(self.low) & np.isfinite(self.high) & ~self.nan

    @property
    def has_infinity(self):
        return np.isinf(self.low) | np.isinf(self.high)


ANYTHING = Interval(-np.inf, np.inf, np.True_)


def point(values):
    values = np.asarray(values, np.float64)
    return Interval(values, values, np.isnan(values))


def choose(condition, a, b):
    return Interval(*(np.where(condition, x, y) for x, y in zip(a, b, strict=True)))


def hull(a, b):
    return Interval(np.fmin(a.low, b.low), np.fmax(a.high, b.high), a.nan | b.nan)


def converted(values, dtype):
    """Rounded once. ml_dtypes goes through float32, which can make a tie of what was none."""
    values = np.asarray(values)
    if dtype != "bfloat16":
        return values.astype(dtype)
    near, exact = values.astype("float32"), values.astype(np.longdouble)
    is_new_tie = (near.view("uint32") & 0xFFFF == 0x8000) & (near != exact)
    toward = np.where(exact > near, np.inf, -np.inf).astype("float32")
    return np.where(is_new_tie, np.nextafter(near, toward), near).astype(ml_dtypes.bfloat16)


def rounded(x, dtype):
    low, high = (converted(end, dtype).astype(np.float64) for end in x[:2])
    return Interval(low, high, x.nan)


def widened(x, ulps, dtype):
    """Wider by units in the last place of `dtype`. Infinities stay."""
    info = ml_dtypes.finfo(dtype)

    def step(end):
        exponent = np.frexp(np.maximum(np.abs(end), float(info.tiny)))[1]
        return np.where(np.isfinite(end), np.ldexp(float(ulps), exponent - 1 - info.nmant), 0)

    return Interval(x.low - step(x.low), x.high + step(x.high), x.nan)


def _corners(function, a, b):
    """For a function that is monotonic in each operand."""
    corners = [function(x, y) for x in a[:2] for y in b[:2]]
    is_invalid = reduce(np.logical_or, map(np.isnan, corners))
    result = Interval(
        reduce(np.fmin, corners), reduce(np.fmax, corners), a.nan | b.nan | is_invalid
    )
    is_range = ((a.low < a.high) & ~np.isnan(b.low)) | ((b.low < b.high) & ~np.isnan(a.low))
    return choose(is_invalid & is_range, ANYTHING, result)


def negative(x):
    return Interval(-x.high, -x.low, x.nan)


def magnitude(x):
    return Interval(np.maximum(np.maximum(x.low, -x.high), 0), np.maximum(-x.low, x.high), x.nan)


def add(a, b, dtype):
    total = _corners(np.add, a, b)
    if dtype != "float64":  # an unrounded product has too many bits for float64 to add exactly
        total = choose(a.is_point & b.is_point, total, widened(total, 1, "float64"))
    return rounded(total, dtype)


def multiply(a, b, dtype):
    """The rounded product, and what encloses the exact one."""
    product = _corners(np.multiply, a, b)
    is_invalid = (a.holds(0.0) & b.has_infinity) | (b.holds(0.0) & a.has_infinity)
    product = product._replace(nan=product.nan | is_invalid)
    if dtype != "float64":
        return rounded(product, dtype), product
    largest = ml_dtypes.finfo(dtype).max
    finite = product._replace(
        low=np.minimum(product.low, largest), high=np.maximum(product.high, -largest)
    )
    return product, widened(choose(a.has_infinity & b.has_infinity, product, finite), 1, dtype)


def divide(a, b, dtype):
    """An interval does not know the sign of a zero, and so not that of a quotient by one."""
    return choose(b.holds(0.0), ANYTHING, rounded(_corners(np.divide, a, b), dtype))


def extreme(function, a, b):
    """`function` is NumPy's minimum or maximum, which keep NaN."""
    return Interval(function(a.low, b.low), function(a.high, b.high), a.nan | b.nan)


def rising(function, x, dtype, ulps, start=-np.inf):
    """For a function that never falls, and is NaN below `start`."""
    low = np.where(x.high < start, np.nan, np.maximum(x.low, start))
    exact = Interval(function(low), function(x.high), x.nan | (x.low < start))
    if ulps:  # NumPy's own float64 functions are good to 2 ULP
        exact = widened(widened(exact, ulps, dtype), 2, "float64")
    return rounded(exact, dtype)


def power(x, exponent, dtype):
    """Before its last rounding. It may be made of products, each rounded, or the last fused."""
    size = rising(lambda t: t ** abs(exponent), magnitude(x), "float64", 0)
    size = widened(widened(size, MATH_ULPS, dtype), 2, "float64")
    size = hull(
        size._replace(low=np.minimum(size.low, ml_dtypes.finfo(dtype).max)), rounded(size, dtype)
    )
    if exponent % 2 == 1:
        either = hull(size, negative(size))
        size = choose(x.low >= 0, size, choose(x.high <= 0, negative(size), either))
    elif exponent % 1:
        size = choose(x.low < 0, ANYTHING, size)
    return size if exponent > 0 else divide(point(1), size, dtype)


def total(terms, dtype, additions):
    """The sum along the last axis, in any order in which a term goes through `additions` at most.

    Each addition is off by a factor within the unit roundoff u, so that the sum is off by at most
    ((1 + u) ** additions - 1) * sum(|terms|).
    """
    info = ml_dtypes.finfo(dtype)
    growth = math.expm1(additions * math.log1p(float(info.eps) / 2))
    growth += min(additions, 32) * 2.0**-53  # NumPy's own pairwise sum
    underflow = additions * float(info.smallest_subnormal)

    def least(ends):
        ends = np.ascontiguousarray(ends)
        finite = np.where(np.isfinite(ends), ends, 0)
        error = (np.abs(finite) * growth).sum(-1) + underflow * finite.any(-1)
        may_overflow = np.minimum(ends, 0).sum(-1) - error < -float(info.max)
        low = np.minimum(finite.sum(-1), ml_dtypes.finfo("float64").max / 2) - error
        low = np.where((ends == np.inf).any(-1), np.inf, low)
        return np.where(np.isnan(ends).any(-1), np.nan, np.where(may_overflow, -np.inf, low))

    low, high = least(terms.low), -least(-terms.high)
    return rounded(
        Interval(low, high, terms.nan.any(-1) | (low == -np.inf) & (high == np.inf)), dtype
    )
