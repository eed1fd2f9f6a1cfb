"""A stand-in for `te` that computes each tensor as soon as it is defined."""

import math
from functools import partialmethod, reduce

import numpy as np

from . import intervals, scalars
from .intervals import MATH_ULPS, MAX_ADDITIONS, Interval
from .scalars import Integers, Reals, lift

_RANK = 8
"""Every axis has a dimension of its own among these: a stage's from the last, then the reduced."""


class Tensor:
    def __init__(self, te, shape, elements):
        self._te, self.shape, self.elements, self.dtype = te, shape, elements, elements.dtype

    def __getitem__(self, indices):
        """An index is out of range only in a branch that is not taken, where any will do."""
        indices = indices if isinstance(indices, tuple) else (indices,)
        at = tuple(
            np.clip(lift(index).values, 0, max(extent - 1, 0))
            for index, extent in zip(indices, self.shape, strict=True)
        )
        if 0 in self.shape:
            return self.elements.map(lambda part: np.zeros((), part.dtype))
        return self.elements.map(lambda part: part[at])

    def __mul__(self, factor):
        return self._te.stored(self.shape, self.elements * factor)

    def __pow__(self, exponent):
        return self._te.stored(self.shape, self.elements**exponent)

    def __abs__(self):
        return self._te.stored(self.shape, abs(self.elements))


def _sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


class Language:
    def __init__(self, sizes, draw, is_serial):
        self._sizes, self._draw, self._is_serial = sizes, draw, is_serial
        self._next_element, self._dimensions = 1, 0

    # Tensors

    def var(self, name):
        return Integers("int32", True, np.asarray(self._sizes[name], "int32"))

    size_var = var

    def placeholder(self, shape, dtype, name):
        array = self._draw(name, tuple(map(int, shape)), dtype)
        if "float" in array.dtype.name:
            return self.stored(array.shape, Reals(dtype, False, intervals.point(array)))
        return self.stored(array.shape, Integers(dtype, False, array))

    def compute(self, shape, function, name=None):
        shape, self._dimensions = tuple(map(int, shape)), 0
        axes = [self.reduce_axis((0, extent)) for extent in reversed(shape)]
        value, whole = lift(function(*reversed(axes))), (1,) * (_RANK - len(shape)) + shape
        return self.stored(shape, value.map(lambda a: np.broadcast_to(a, whole).reshape(shape)))

    def reduce_axis(self, ends, name=None):
        self._dimensions += 1
        shape = [1] * _RANK
        shape[-self._dimensions] = len(positions := np.arange(*map(int, ends), dtype="int32"))
        axis = Integers("int32", True, positions.reshape(shape))
        axis.dimension = _RANK - self._dimensions
        return axis

    def stored(self, shape, value):
        """Each float is rounded, and numbered unless it is a copy of another element."""
        value = _typed(value)
        if isinstance(value, Reals):
            numbers = self._next_element + np.arange(math.prod(shape)).reshape(shape)
            self._next_element += numbers.size
            numbers = np.where(value.element, value.element, numbers)
            value = Reals(value.dtype, False, value.interval, numbers)
        return Tensor(self, shape, value.map(lambda part: np.broadcast_to(part, shape)))

    # Expressions

    if_then_else = staticmethod(scalars.select)
    abs = staticmethod(abs)

    def const(self, value, dtype):
        return lift(value).astype(dtype)

    def all(self, *conditions):
        return reduce(lambda a, b: a & b, conditions)

    def any(self, *conditions):
        return reduce(lambda a, b: a | b, conditions)

    def lerp(self, a, b, weight):
        a, b = scalars.promoted(a, b)
        return a + (b - a) * weight

    def _rising(self, function, ulps, start, x):
        x = lift(x)
        return Reals(
            x.dtype, x.is_weak, intervals.rising(function, x.interval, x.dtype, ulps, start)
        )

    exp = partialmethod(_rising, np.exp, MATH_ULPS, -np.inf)
    log = partialmethod(_rising, np.log, MATH_ULPS, 0)
    log1p = partialmethod(_rising, np.log1p, MATH_ULPS, -1)
    tanh = partialmethod(_rising, np.tanh, MATH_ULPS, -np.inf)
    atan = partialmethod(_rising, np.arctan, MATH_ULPS, -np.inf)
    erf = partialmethod(_rising, np.vectorize(math.erf, [float]), MATH_ULPS, -np.inf)
    sigmoid = partialmethod(_rising, _sigmoid, MATH_ULPS, -np.inf)
    sqrt = partialmethod(_rising, np.sqrt, 0, 0)
    floor = partialmethod(_rising, np.floor, 0, -np.inf)
    ceil = partialmethod(_rising, np.ceil, 0, -np.inf)
    trunc = partialmethod(_rising, np.trunc, 0, -np.inf)
    nearbyint = partialmethod(_rising, np.rint, 0, -np.inf)

    # Reductions

    def sum(self, term, axis, where=None, init=None):
        term = _typed(lift(term))
        terms = _lined_up(term, axis, where, 0)
        if isinstance(terms, Integers):
            total = terms.values.sum(-1, dtype=terms.dtype)
            total = Integers(terms.dtype, False, total, terms.is_sure.all(-1))
            return total if init is None else total + lift(init).astype(terms.dtype)
        parts = terms.unrounded
        if init is not None:
            start = lift(init).astype(terms.dtype).interval
            parts = Interval(*map(_prepended, start, parts))
        count, wide = parts.low.shape[-1], str(np.promote_types(terms.dtype, "float32"))
        total = intervals.total(parts, wide, self.additions(count))
        return Reals(wide, False, total).astype(terms.dtype)

    def additions(self, count):
        """How many a term may go through, in a sum of `count`."""
        return count if self._is_serial else min(count, MAX_ADDITIONS)

    def _extreme(self, function, term, other=None, *, axis=None, where=None):
        if axis is None:
            return scalars.extreme(function, term, other)
        term, end = _typed(lift(term)), int(function is np.minimum)
        if isinstance(term, Integers):
            start = (np.iinfo(term.dtype).min, np.iinfo(term.dtype).max)[end]
            terms = _lined_up(term, axis, where, start)
            values = function.reduce(terms.values, -1, initial=start)
            return Integers(term.dtype, False, values, terms.is_sure.all(-1))
        start = (-np.inf, np.inf)[end]
        terms = _lined_up(term, axis, where, start)
        low, high, nan = terms.interval
        result = Interval(
            *(function.reduce(e, -1, initial=start) for e in (low, high)), nan.any(-1)
        )
        # If only one element can be the extreme, the result is that element.
        may_win = ~((high < result.low[..., None]) | (low > result.high[..., None]))
        winner = (terms.element * may_win).max(-1, initial=0)
        is_alone = ((terms.element == winner[..., None]) | ~may_win).all(-1)
        return Reals(term.dtype, False, result, winner * (is_alone & ~result.nan))

    max = partialmethod(_extreme, np.maximum)
    min = partialmethod(_extreme, np.minimum)


def _typed(value):
    """By itself, a weak float is a float32."""
    return value.astype("float32" if value.is_weak and isinstance(value, Reals) else value.dtype)


def _lined_up(term, axes, where, identity):
    """The terms of each element, along a new last dimension."""
    if where is not None:
        term = scalars.select(where, term, lift(identity).astype(term.dtype))
    shapes = [axis.values.shape for axis in axes]
    term.map(lambda part: shapes.append(np.shape(part)))
    shape, reduced = np.broadcast_shapes(*shapes), [axis.dimension for axis in axes]
    kept = [1 if at in reduced else extent for at, extent in enumerate(shape)]
    count, last = math.prod(shape[at] for at in reduced), range(-len(reduced), 0)
    return term.map(
        lambda part: np.moveaxis(np.broadcast_to(part, shape), reduced, last).reshape(*kept, count)
    )


def _prepended(first, rest):
    shape = np.broadcast_shapes(np.shape(first), rest.shape[:-1])
    first = np.broadcast_to(first, shape)[..., None]
    return np.concatenate([first, np.broadcast_to(rest, (*shape, rest.shape[-1]))], -1)
