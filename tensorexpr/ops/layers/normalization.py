"""Softmax and layer normalisation, in forms that neither overflow nor cancel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import working_type
from ...ir.expr import Expr, cast, maximum, minimum
from ...tensor import math, reduction
from ...tensor.extents import Preconditions
from ...tensor.tensor import Tensor
from ..reductions import element_count, reduce_over
from ..shapes import check_float, check_tensor, common_extent, replaced, several_axes, stage

_Element = Callable[[Sequence[Any]], Expr]


def _per_row(data: Tensor, axes: Sequence[int], name: str, fold: Callable[..., Any]) -> _Element:
    """A stage as from `reduce_over`, to be read by indices into `data`."""
    tensor = reduce_over(data, axes, False, name, fold)
    return lambda at: tensor(*(index for axis, index in enumerate(at) if axis not in axes))


def _statistic(
    data: Tensor, axes: Sequence[int], name: str, reducer: reduction.Reducer, term: _Element
) -> _Element:
    return _per_row(data, axes, name, lambda at, over: reducer(term(at), over))


def _below_peak(owner: str, x: Tensor, axis: Any) -> tuple[list[int], _Element]:
    check_float(owner, x)
    axes, wide = several_axes(owner, axis, x.ndim), working_type(x.dtype)
    peak = _statistic(x, axes, "T_softmax_maxelem", reduction.max, lambda at: cast(x(*at), wide))
    return axes, lambda at: x(*at) - peak(at)


def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """exp(x) over its sum along `axis`."""
    axes, shifted = _below_peak("softmax", x, axis)
    powers = stage(x.shape, lambda *at: math.exp(shifted(at)), "T_softmax_exp", "softmax_output")
    total = _statistic(x, axes, "T_softmax_expsum", reduction.sum, lambda at: powers(*at))
    return stage(
        x.shape,
        lambda *at: cast(powers(*at) / total(at), x.dtype),
        "T_softmax_norm",
        "softmax_output",
    )


def log_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """The logarithm of `softmax(x, axis)`."""
    axes, shifted = _below_peak("log_softmax", x, axis)
    total = _statistic(x, axes, "T_softmax_expsum", reduction.sum, lambda at: math.exp(shifted(at)))
    return stage(
        x.shape,
        lambda *at: cast(shifted(at) - math.log(total(at)), x.dtype),
        "T_log_softmax",
        "log_softmax_output",
    )


def layer_norm(
    data: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    axis: Any = -1,
    epsilon: Any = 1e-5,
) -> Tensor:
    """(data - mean) / sqrt(variance + epsilon) * gamma + beta, with the moments along `axis`.

    `gamma` and `beta` have those dimensions of `data`, in its order.
    """
    check_float("layer_norm", data)
    axes, wide = sorted(several_axes("layer_norm", axis, data.ndim)), working_type(data.dtype)
    given = [tensor for tensor in (gamma, beta) if tensor is not None]
    for tensor in given:
        check_tensor("layer_norm", tensor, rank=len(axes))
    needs = Preconditions()
    extents = [
        common_extent(
            needs,
            "layer_norm",
            f"axis {each} of {data.name}, with gamma and beta,",
            [data.shape[each], *(tensor.shape[position] for tensor in given)],
        )
        for position, each in enumerate(axes)
    ]
    normalized = _normalized(data, axes, wide, epsilon)

    def body(*at: Expr) -> Expr:
        within = [at[each] for each in axes]
        value = normalized(at) if gamma is None else normalized(at) * gamma(*within)
        return cast(value if beta is None else value + beta(*within), data.dtype)

    shape = replaced(data.shape, axes, extents)
    return needs.attached_to(stage(shape, body, "T_layer_norm", "injective"))


def _normalized(data: Tensor, axes: Sequence[int], dtype: str, epsilon: Any) -> _Element:
    """The mean is kept as a sum, centre + rest, since one float may be too coarse for the spread.

    It is found from the offsets from a pivot, which are small beside a large mean and zero in a
    constant row. The pivot is the median of three elements, so that it is no outlier.
    """
    share = 1 / element_count(data, axes, dtype)

    def median(at: Sequence[Any], _: Any) -> Expr:
        quartiles = ([data.shape[axis] * quarter // 4 for axis in axes] for quarter in (1, 2, 3))
        a, b, c = (cast(data(*replaced(at, axes, place)), dtype) for place in quartiles)
        return maximum(minimum(a, b), minimum(maximum(a, b), c))

    pivot = _per_row(data, axes, "T_norm_pivot", median)
    total = _statistic(data, axes, "T_norm_sum", reduction.sum, lambda at: data(*at) - pivot(at))

    def centre(at: Sequence[Any]) -> Expr:
        return pivot(at) + total(at) * share

    def deviation(at: Sequence[Any]) -> Expr:
        return data(*at) - centre(at)

    squares = _statistic(data, axes, "T_norm_squares", reduction.sum, lambda at: deviation(at) ** 2)

    def normalized(at: Sequence[Any]) -> Expr:
        rest = pivot(at) - centre(at) + total(at) * share
        scale = math.rsqrt(squares(at) * share - rest**2 + cast(epsilon, dtype))
        return -rest * scale + deviation(at) * scale  # one FMA for each element

    return normalized
