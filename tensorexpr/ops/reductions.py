"""Reductions over some axes of a tensor: one, a sequence of them, or None for all."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentError
from ..ir.expr import FALSE, TRUE, Expr, cast, constant, maximum, minimum
from ..tensor import reduction
from ..tensor.axis import IterVar, reduce_axis
from ..tensor.broadcast import elementwise
from ..tensor.math import isnan
from ..tensor.scalar import if_then_else, max_value, min_value
from ..tensor.tensor import Tensor
from .shapes import check_tensor, describe, known, linearize, product, replaced, several_axes, stage


def lowest(dtype: str) -> Expr:
    return constant(-math.inf, dtype) if dtypes.is_float(dtype) else min_value(dtype)


def highest(dtype: str) -> Expr:
    return constant(math.inf, dtype) if dtypes.is_float(dtype) else max_value(dtype)


# te.max and te.min start from finite values, which would hide an infinity.
greatest = reduction.Reducer(maximum, lowest, "max")
least = reduction.Reducer(minimum, highest, "min")
_product = reduction.Reducer(lambda x, y: x * y, lambda dtype: constant(1, dtype), "prod")
_every = reduction.Reducer(lambda x, y: x & y, lambda dtype: TRUE, "all")
_some = reduction.Reducer(lambda x, y: x | y, lambda dtype: FALSE, "any")


def accumulator_type(dtype: str) -> str:
    """A float16 sum stops growing after some thousand terms."""
    return "float32" if dtype == "float16" else dtype


def reduce_over(
    data: Tensor,
    axes: Sequence[int],
    keepdims: bool,
    name: str,
    fold: Callable[[list[Any], list[IterVar]], Any],
) -> Tensor:
    """A stage of `fold(indices into data, reduce axes)`."""
    axes = sorted(axes)
    over = [reduce_axis((0, data.shape[axis]), f"k{axis}") for axis in axes]
    kept = [axis for axis in range(data.ndim) if keepdims or axis not in axes]
    shape = [1 if axis in axes else data.shape[axis] for axis in kept]

    def body(*indices: Expr) -> Any:
        return fold(replaced(replaced(data.shape, kept, indices), axes, over), over)

    return stage(shape, body, name, "comm_reduce")


def _axes(owner: str, data: Tensor, axis: Any, needs_elements: bool = False) -> list[int]:
    check_tensor(owner, data)
    axes = sorted(several_axes(owner, axis, data.ndim))
    if needs_elements and 0 in [known(data.shape[each]) for each in axes]:
        raise ArgumentError(
            f"{owner}: {describe(data)} has no elements along the axes {axes}. "
            "Reduce over axes that are not empty."
        )
    return axes


def _fold(
    reducer: reduction.Reducer, data: Tensor, axes: Sequence[int], keepdims: bool, dtype: str
) -> Tensor:
    def fold(indices: list[Any], over: list[IterVar]) -> Any:
        term = cast(data(*indices), dtype)
        return reducer(term, over) if over else term

    return reduce_over(data, axes, keepdims, f"{data.name}_red", fold)


def _arithmetic_type(data: Tensor, dtype: Any) -> str:
    if dtype is not None:
        return dtypes.canonical(dtype)
    return "int32" if data.dtype == dtypes.BOOL else data.dtype


def sum(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The sum, accumulated in `dtype`: by default that of `data`, or int32 for bools."""
    axes = _axes("sum", data, axis)
    return _fold(reduction.sum, data, axes, keepdims, _arithmetic_type(data, dtype))


def prod(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product, accumulated in `dtype`: by default that of `data`, or int32 for bools."""
    axes = _axes("prod", data, axis)
    return _fold(_product, data, axes, keepdims, _arithmetic_type(data, dtype))


def max(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one."""
    return _fold(greatest, data, _axes("max", data, axis, True), keepdims, data.dtype)


def min(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one."""
    return _fold(least, data, _axes("min", data, axis, True), keepdims, data.dtype)


def all(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _fold(_every, data, _axes("all", data, axis), keepdims, dtypes.BOOL)


def any(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return _fold(_some, data, _axes("any", data, axis), keepdims, dtypes.BOOL)


def element_count(data: Tensor, axes: Sequence[int], dtype: str) -> Expr:
    """As a float. Each extent is converted alone, because their product may not fit in int32."""
    count = product(data.shape[axis] for axis in axes)
    if known(count) is not None:
        return cast(count, dtype)
    first, *rest = (cast(data.shape[axis], dtype) for axis in axes)
    return math.prod(rest, start=first)


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean, in the dtype of `data` if that is a float, else in float64."""
    axes = _axes("mean", data, axis)
    dtype = data.dtype if dtypes.is_float(data.dtype) else "float64"
    total = _fold(reduction.sum, data, axes, keepdims, accumulator_type(dtype))
    count = element_count(data, axes, total.dtype)
    return elementwise(lambda value: cast(value / count, dtype), [total], "T_mean")


def argmax(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The row-major position, along the axes, of the first greatest element. NaN is greatest."""
    return _position("argmax", data, axis, keepdims, select_last_index)


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The row-major position, along the axes, of the first least element. NaN is least."""
    return _position("argmin", data, axis, keepdims, select_last_index)


def _position(owner: str, data: Tensor, axis: Any, keepdims: bool, last: bool) -> Tensor:
    axes = _axes(owner, data, axis, True)
    extents = [data.shape[each] for each in axes]
    is_wide = builtins.any(dtypes.bits(e.dtype) > 32 for e in (*extents, product(extents)))
    dtype = "int64" if is_wide else "int32"

    def beats(a: Expr, b: Expr) -> Expr:
        return (a > b if owner == "argmax" else a < b) | (isnan(a) & ~isnan(b))

    def combine(best: Sequence[Expr], new: Sequence[Expr]) -> list[Expr]:
        # Positions settle ties, so the result does not depend on the order of the terms.
        preferred = new[0] > best[0] if last else new[0] < best[0]
        wins = beats(new[1], best[1]) | (preferred & ~beats(best[1], new[1]))
        return [if_then_else(wins, a, b) for a, b in zip(new, best, strict=True)]

    def start(position: str, value: str) -> tuple[Expr, Expr]:
        worst = lowest if owner == "argmax" else highest
        return constant(-1, position) if last else max_value(position), worst(value)

    def fold(indices: list[Any], over: list[IterVar]) -> Any:
        position = cast(linearize([cast(each, dtype) for each in over], extents), dtype)
        reducer = reduction.Reducer(combine, start, owner)
        return reducer((position, data(*indices)), over) if over else position

    # A stage of its own, so that a kernel need not take the values as an output too.
    both = reduce_over(data, axes, keepdims, f"{data.name}_red_temp", fold)
    return elementwise(lambda position: position, [both], f"{data.name}_red")
