"""The values of an expression at all points at once, with the types of the reference's table."""

import numbers
import operator
from dataclasses import dataclass, replace

import numpy as np

from . import intervals
from .intervals import Interval


def _operators(function, *leading):
    def forward(a, b):
        return function(*leading, a, b)

    return forward, lambda b, a: forward(a, b)


def arithmetic(function, a, b):
    a, b = promoted(a, b)
    if isinstance(a, Integers):
        values = np.asarray(function(a.values, b.values))
        return Integers(a.dtype, a.is_weak, values, a.is_sure & b.is_sure)
    match function:
        case np.add:
            result = intervals.add(a.unrounded, b.unrounded, a.dtype)
        case np.subtract:
            result = intervals.add(a.unrounded, intervals.negative(b.unrounded), a.dtype)
            result = intervals.choose(
                a.is_same(b) & a.interval.is_finite, intervals.point(0), result
            )
        case np.multiply:
            product, unrounded = intervals.multiply(a.interval, b.interval, a.dtype)
            return Reals(a.dtype, a.is_weak, product, exact=unrounded)
        case np.divide:
            result = intervals.divide(a.interval, b.interval, a.dtype)
    return Reals(a.dtype, a.is_weak, result)


def shift(function, a, b):
    a, b = lift(a), lift(b)
    a = promoted(a, b)[0] if a.is_weak or b.is_weak else a
    counts = np.minimum(b.values.astype("uint64"), 64).astype(a.dtype)
    return Integers(a.dtype, a.is_weak, function(a.values, counts), a.is_sure & b.is_sure)


def compare(function, a, b):
    """Not sure where the operands are too close to call."""
    a, b = lift(a), lift(b)
    if isinstance(a, Integers) and isinstance(b, Integers):
        holds = np.asarray(function(*_by_value(a, b)), bool)
        return Integers("bool", False, holds, a.is_sure & b.is_sure)
    a, b = promoted(a, b)
    x, y, is_same = a.interval, b.interval, a.is_same(b)
    outcomes = {  # whether each can come about, by a pair of operands that shows it
        (0, 1): (x.low < y.high) & ~is_same,
        (1, 0): (x.high > y.low) & ~is_same,
        (0, 0): (x.low <= y.high) & (y.low <= x.high),
        (0, np.nan): x.nan | y.nan,
    }
    may = {True: np.False_, False: np.False_}
    for pair, is_possible in outcomes.items():
        may[function(*pair)] = may[function(*pair)] | is_possible
    return Integers("bool", False, may[True], may[True] != may[False])


class Scalars:
    """A weak one is made of literals, axes and sizes, and takes the type of what it meets."""

    __array_ufunc__ = None
    __add__, __radd__ = _operators(arithmetic, np.add)
    __sub__, __rsub__ = _operators(arithmetic, np.subtract)
    __mul__, __rmul__ = _operators(arithmetic, np.multiply)
    __truediv__, __rtruediv__ = _operators(arithmetic, np.divide)
    __floordiv__, __rfloordiv__ = _operators(arithmetic, np.floor_divide)
    __mod__, __rmod__ = _operators(arithmetic, np.mod)
    __and__, __rand__ = _operators(arithmetic, np.bitwise_and)
    __or__, __ror__ = _operators(arithmetic, np.bitwise_or)
    __xor__, __rxor__ = _operators(arithmetic, np.bitwise_xor)
    __lshift__, __rlshift__ = _operators(shift, np.left_shift)
    __rshift__, __rrshift__ = _operators(shift, np.right_shift)
    __lt__, __gt__ = _operators(compare, operator.lt)
    __le__, __ge__ = _operators(compare, operator.le)
    __eq__, __ne__ = _operators(compare, operator.eq)[0], _operators(compare, operator.ne)[0]


@dataclass(eq=False)
class Reals(Scalars):
    dtype: str
    is_weak: bool
    interval: Interval
    element: np.ndarray = 0
    """A number for the element of a tensor that it is, or 0. One element has one value."""
    exact: Interval | None = None
    """A product before it is rounded, which is how a fused multiply-add takes it."""

    @property
    def unrounded(self):
        """What a sum may take it for."""
        return self.interval if self.exact is None else intervals.hull(self.interval, self.exact)

    def is_same(self, other):
        return np.not_equal(self.element, 0) & (self.element == other.element)

    def map(self, function):
        interval, exact = self.interval.map(function), self.exact and self.exact.map(function)
        return Reals(self.dtype, self.is_weak, interval, function(self.element), exact)

    def holds(self, values):
        return self.interval.holds(values)

    def describe(self, at):
        low, high, nan = (part[at] for part in self.interval)
        return "nan" if np.isnan(low) else f"from {low} to {high}{', or nan' * bool(nan)}"

    def astype(self, dtype):
        if dtype == self.dtype:
            return replace(self, is_weak=False)
        if "float" not in dtype:
            return _truncated(self.interval, dtype)
        element = self.element if np.can_cast(self.dtype, dtype) else 0
        return Reals(dtype, False, intervals.rounded(self.interval, dtype), element)

    def __neg__(self):
        return _each_way(intervals.negative, self)

    def __abs__(self):
        return Reals(self.dtype, self.is_weak, intervals.magnitude(self.interval))

    def __pow__(self, exponent):
        exponent = float(np.asarray(exponent, self.dtype))
        exact = intervals.power(self.interval, exponent, self.dtype)
        return Reals(self.dtype, self.is_weak, intervals.rounded(exact, self.dtype), exact=exact)


@dataclass(eq=False)
class Integers(Scalars):
    """Bools too."""

    dtype: str
    is_weak: bool
    values: np.ndarray
    is_sure: np.ndarray = np.True_
    """Where it is not, rounding decides the value, and any is right."""
    is_literal: bool = False

    def map(self, function):
        return Integers(self.dtype, self.is_weak, function(self.values), function(self.is_sure))

    def holds(self, values):
        return (values == self.values) | ~self.is_sure

    def describe(self, at):
        return str(self.values[at])

    def astype(self, dtype):
        values = intervals.converted(self.values, dtype)
        if "float" not in dtype:
            return Integers(dtype, False, values, self.is_sure)
        known = intervals.point(values)
        return Reals(dtype, False, intervals.choose(self.is_sure, known, intervals.ANYTHING))

    def __index__(self):
        return int(self.values)

    def __neg__(self):
        return Integers(self.dtype, self.is_weak, -self.values, self.is_sure)

    def __abs__(self):
        return Integers(self.dtype, self.is_weak, np.abs(self.values), self.is_sure)

    def __invert__(self):
        return Integers(self.dtype, self.is_weak, ~self.values, self.is_sure)

    def __pow__(self, exponent):
        return arithmetic(np.power, self, exponent)


def _each_way(function, a, *others):
    """`function` of the operands' intervals, which leaves a product among them fusable."""
    operands = a, *others
    result = Reals(a.dtype, a.is_weak, function(*(each.interval for each in operands)))
    if any(each.exact for each in operands):
        result.exact = function(*(each.unrounded for each in operands))
    return result


def _fits(values, dtype):
    info = np.iinfo(dtype)
    return info.min <= int(np.min(values, initial=0)) and int(np.max(values, initial=0)) <= info.max


def lift(value):
    if isinstance(value, Scalars):
        return value
    if not isinstance(value, numbers.Integral):
        return Reals("float64", True, intervals.point(value))
    dtype = next(t for t in ("int32", "int64", "uint64") if _fits(np.asarray(value), t))
    return Integers(dtype, True, np.asarray(value, dtype), is_literal=True)


def _common_type(a, b):
    """The dtype in which two values are combined. NumPy's float64 stands for none."""
    typed = [each.dtype for each in (a, b) if not each.is_weak]
    if isinstance(a, Reals) or isinstance(b, Reals):
        floats = [dtype for dtype in typed if "float" in dtype]
        if {*floats} == {"float16", "bfloat16"}:
            return "float32"
        return str(np.result_type(*floats)) if floats else "float32" if typed else "float64"
    if len(typed) == 1 and np.dtype(typed[0]).itemsize >= 4:
        weak = a if a.is_weak else b
        if _fits(weak.values, typed[0]) or not weak.is_literal:
            return typed[0]
    return str(np.promote_types(a.dtype, b.dtype))


def promoted(a, b):
    a, b = lift(a), lift(b)
    dtype, is_weak = _common_type(a, b), a.is_weak and b.is_weak
    return [replace(each.astype(dtype), is_weak=is_weak) for each in (a, b)]


def _by_value(a, b):
    """As arrays of one dtype that holds both: Python's integers, if NumPy has none."""
    dtype = np.promote_types(a.dtype, b.dtype)
    return [np.asarray(each.values, object if dtype.kind == "f" else dtype) for each in (a, b)]


def extreme(function, a, b):
    """`function` is NumPy's minimum or maximum."""
    a, b = lift(a), lift(b)
    if isinstance(a, Reals) or isinstance(b, Reals):
        a, b = promoted(a, b)
        return Reals(a.dtype, a.is_weak, intervals.extreme(function, a.interval, b.interval))
    operands, dtype = _by_value(a, b), _common_type(a, b)
    values = np.asarray(function(*operands), operands[0].dtype)
    if dtype == "float64" or not _fits(values, dtype):
        dtype = "uint64" if function is np.maximum else "int64"
    return Integers(dtype, a.is_weak and b.is_weak, values.astype(dtype), a.is_sure & b.is_sure)


def select(condition, a, b):
    holds, is_sure, (a, b) = condition.values, condition.is_sure, promoted(a, b)
    if isinstance(a, Integers):
        is_sure = is_sure & np.where(holds, a.is_sure, b.is_sure)
        return Integers(a.dtype, a.is_weak, np.where(holds, a.values, b.values), is_sure)

    def chosen(x, y):
        return intervals.choose(is_sure, intervals.choose(holds, x, y), intervals.hull(x, y))

    return replace(_each_way(chosen, a, b), element=np.where(holds, a.element, b.element) * is_sure)


def _truncated(x, dtype):
    """By way of a type of 32 bits or more; NaN and all beyond that give its least signed value."""
    step = {"int64": "int64", "uint32": "int64", "uint64": "uint64"}.get(dtype, "int32")
    least = -(2.0 ** (np.iinfo(step).bits - 1))
    beyond = float(np.iinfo(step).max + 1)
    low, high = np.trunc(x.low), np.trunc(x.high)
    is_outside = (high < least) | (low >= beyond) | np.isnan(low)
    whole = np.where(is_outside | np.isinf(low), least, low)
    values = np.where(whole < 0, whole.astype("int64").astype("uint64"), whole.astype("uint64"))
    return Integers(dtype, False, values.astype(dtype), is_outside | (low == high) & ~x.nan)
