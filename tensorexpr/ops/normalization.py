"""Softmax and layer normalisation, in forms that neither overflow nor cancel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.expr import Expr, cast
from ..tensor import math, reduction
from ..tensor.tensor import Tensor
from .reductions import accumulator_type, element_count, greatest, reduce_over
from .shapes import check_float, check_tensor, common_extent, replaced, several_axes, stage

_Element = Callable[[Sequence[Any]], Expr]


def _statistic(
    data: Tensor, axes: Sequence[int], name: str, reducer: reduction.Reducer, term: _Element
) -> _Element:
    """Reduces `term` over `axes`. The result is read by indices into `data`."""
    tensor = reduce_over(data, axes, False, name, lambda at, over: reducer(term(at), over))
    return lambda at: tensor(*(index for axis, index in enumerate(at) if axis not in axes))


def _below_peak(owner: str, x: Tensor, axis: Any) -> tuple[list[int], _Element]:
    check_float(owner, x)
    axes, wide = several_axes(owner, axis, x.ndim), accumulator_type(x.dtype)
    peak = _statistic(x, axes, "T_softmax_maxelem", greatest, lambda at: cast(x(*at), wide))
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
    axes, wide = sorted(several_axes("layer_norm", axis, data.ndim)), accumulator_type(data.dtype)
    given = [tensor for tensor in (gamma, beta) if tensor is not None]
    for tensor in given:
        check_tensor("layer_norm", tensor, rank=len(axes))
    extents = [
        common_extent(
            "layer_norm",
            f"axis {each} of {data.name}, with gamma and beta,",
            [data.shape[each], *(tensor.shape[position] for tensor in given)],
        )
        for position, each in enumerate(axes)
    ]
    count = element_count(data, axes, wide)
    total = _statistic(data, axes, "T_norm_sum", reduction.sum, lambda at: cast(data(*at), wide))

    def centred(at: Sequence[Any]) -> Expr:
        return data(*at) - total(at) / count

    squares = _statistic(
        data, axes, "T_norm_squares", reduction.sum, lambda at: centred(at) * centred(at)
    )

    def body(*at: Expr) -> Expr:
        value = centred(at) * math.rsqrt(squares(at) / count + cast(epsilon, wide))
        within = [at[each] for each in axes]
        value = value if gamma is None else value * gamma(*within)
        return cast(value if beta is None else value + beta(*within), data.dtype)

    return stage(replaced(data.shape, axes, extents), body, "T_layer_norm", "injective")
