"""A stand-in for `tx.ops`, from the textbook's formulas, with room for other ways to write them."""

import numpy as np

from . import intervals
from .scalars import Reals

_SPARE_ULPS = 4
"""For a product by a reciprocal in place of a quotient, and the like."""


class Operators:
    def __init__(self, te):
        self._te = te

    def _along(self, reducer, x, axis, keepdims=True):
        def body(*at):
            k = self._te.reduce_axis((0, x.shape[axis]))
            return reducer(x[(*at[:axis], k, *at[axis + keepdims :])], axis=[k])

        return self._te.compute((*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]), body)

    def _stored(self, like, value):
        return self._te.stored(like.shape, value)

    def _wide(self, x):
        """float16 is computed in float32."""
        return self._stored(x, x.elements.astype(str(np.promote_types(x.dtype, "float32"))))

    def _result(self, like, value, dtype):
        roomy = intervals.widened(value.interval, _SPARE_ULPS, value.dtype)
        return self._stored(like, Reals(dtype, False, intervals.rounded(roomy, dtype)))

    def _mean(self, x, axis, keepdims=True):
        total = self._along(self._te.sum, x, axis, keepdims)
        return self._result(total, total.elements / x.shape[axis], x.dtype)

    def _below_peak(self, x, axis):
        """x less its maximum, the powers of that, and their sum."""
        shifted = self._wide(x).elements - self._along(self._te.max, x, axis).elements
        powers = self._stored(x, self._te.exp(shifted))
        return shifted, powers.elements, self._along(self._te.sum, powers, axis).elements

    def sum(self, x, axis):
        return self._along(self._te.sum, x, axis, keepdims=False)

    def mean(self, x, axis):
        mean = self._mean(self._wide(x), axis, keepdims=False)
        return self._stored(mean, mean.elements.astype(x.dtype))

    def softmax(self, x, axis):
        _, powers, total = self._below_peak(x, axis)
        return self._result(x, powers / total, x.dtype)

    def log_softmax(self, x, axis):
        shifted, _, total = self._below_peak(x, axis)
        return self._result(x, shifted - self._te.log(total), x.dtype)

    def layer_norm(self, x, axis):
        """The mean may be taken of the differences from any one element, and corrected after."""
        te, wide = self._te, self._wide(x)
        peak = self._along(te.max, abs(wide), axis).elements.interval.high
        slack = peak * (te.additions(x.shape[axis]) + 2) * float(np.finfo(wide.dtype).eps)
        mean = self._mean(wide, axis).elements + Reals(
            wide.dtype, False, intervals.Interval(-slack, slack, np.False_)
        )
        centred = self._stored(x, wide.elements - mean)
        variance = self._mean(centred**2, axis).elements
        result = (centred.elements / te.sqrt(variance + 1e-5)).interval
        result = intervals.choose(variance.interval.is_finite, result, intervals.ANYTHING)
        return self._result(x, Reals(wide.dtype, False, result), x.dtype)
