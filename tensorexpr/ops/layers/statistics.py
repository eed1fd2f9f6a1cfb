"""Statistics along some axes of a tensor, in forms that do not cancel."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast, maximum, minimum
from ...tensor import math, reduction
from ...tensor.broadcast import elementwise
from ...tensor.scalar import if_then_else
from ...tensor.surrogates import without_gradient
from ...tensor.tensor import Tensor
from ..reductions import element_count, reduce_over
from ..shapes import check_float, replaced
from .parameters import Element


def _per_row(tensor: Tensor, axes: Sequence[int]) -> Element:
    """A stage from `reduce_over`, to be read by indices into its data."""
    return lambda at: tensor(*(index for axis, index in enumerate(at) if axis not in axes))


def shift(data: Tensor, axes: Sequence[int], name: str, fold: Callable[..., Any]) -> Element:
    """What is taken from each row for the sake of accuracy, and changes no result."""
    return _per_row(without_gradient(reduce_over(data, axes, False, name, fold)), axes)


def statistic(
    data: Tensor, axes: Sequence[int], name: str, reducer: reduction.Reducer, term: Element
) -> Element:
    return _per_row(reduce_over(data, axes, False, name, lambda at, k: reducer(term(at), k)), axes)


class Moments:
    """The mean and the variance along `axes`, read by indices into `data`.

    The mean is kept as a sum, centre + rest, since one float may be too coarse for the spread.
    It is found from the offsets from a pivot, which are small beside a large mean and zero in a
    constant row. The pivot is the median of three elements, so that it is no outlier.
    """

    def __init__(self, data: Tensor, axes: Sequence[int]) -> None:
        self._data, self._axes, self._dtype = data, axes, working_type(data.dtype)
        self._share = 1 / element_count(data, axes, self._dtype)
        self._pivot = shift(data, axes, "T_norm_pivot", self._median)
        self._total = statistic(
            data, axes, "T_norm_sum", reduction.sum, lambda at: data(*at) - self._pivot(at)
        )
        self._squares = statistic(
            data, axes, "T_norm_squares", reduction.sum, lambda at: self._deviation(at) ** 2
        )

    def _median(self, at: Sequence[Any], _: Any) -> Expr:
        data, axes = self._data, self._axes
        quartiles = ([data.shape[axis] * quarter // 4 for axis in axes] for quarter in (1, 2, 3))
        a, b, c = (cast(data(*replaced(at, axes, place)), self._dtype) for place in quartiles)
        return maximum(minimum(a, b), minimum(maximum(a, b), c))

    def centre(self, at: Sequence[Any]) -> Expr:
        """The mean, rounded to one float."""
        return self._pivot(at) + self._total(at) * self._share

    def _rest(self, at: Sequence[Any]) -> Expr:
        return self._pivot(at) - self.centre(at) + self._total(at) * self._share

    def _deviation(self, at: Sequence[Any]) -> Expr:
        return self._data(*at) - self.centre(at)

    def variance(self, at: Sequence[Any]) -> Expr:
        return self._squares(at) * self._share - self._rest(at) ** 2

    def normalized(self, at: Sequence[Any], epsilon: Any) -> Expr:
        scale = math.rsqrt(self.variance(at) + cast(epsilon, self._dtype))
        return -self._rest(at) * scale + self._deviation(at) * scale  # one FMA for each element


class LpNorm:
    """The two ends of a p-norm, between which the caller sums."""

    def __init__(self, owner: str, data: Tensor, p: Any) -> None:
        check_float(owner, data)
        if not (isinstance(p, numbers.Real) and 0 < float(p) < float("inf")):
            raise ArgumentError(f"{owner}: p is {p!r}. Use a finite number above 0.")
        self._p, self._dtype = float(p), data.dtype
        self.powers = elementwise(self._power, [data], "T_lp_power")

    def _power(self, x: Expr) -> Expr:
        size = math.abs(cast(x, working_type(x.dtype)))
        return size if self._p == 1 else size * size if self._p == 2 else size**self._p

    def root(self, total: Expr) -> Expr:
        if self._p == 1:
            return total
        root = math.sqrt(total) if self._p == 2 else total ** (1 / self._p)
        return if_then_else(total.equal(0), 0, root)  # where its slope would be infinite

    def roots(self, totals: Tensor) -> Tensor:
        """In the dtype of the data."""
        return elementwise(lambda total: cast(self.root(total), self._dtype), [totals], "T_lp_root")
