"""Reductions over some axes of a tensor: one, a sequence of them, or None for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir import dtypes
from ..ir.dtypes import working_type
from ..ir.expr import FALSE, TRUE, Expr, cast, constant, maximum, minimum
from ..tensor import reduction
from ..tensor.axis import IterVar, reduce_axis
from ..tensor.broadcast import elementwise
from ..tensor.extents import Preconditions, known
from ..tensor.math import exp, isfinite, isnan, log
from ..tensor.scalar import if_then_else, max_value
from ..tensor.surrogates import without_gradient
from ..tensor.tensor import Tensor
from .precision import fill, real_type, rounded, total_type
from .shapes import check_tensor, describe, linearize, product, replaced, several_axes, stage

multiplication = reduction.Reducer(lambda x, y: x * y, lambda dtype: constant(1, dtype), "prod")
_every = reduction.Reducer(lambda x, y: x & y, lambda dtype: TRUE, "all")
_some = reduction.Reducer(lambda x, y: x | y, lambda dtype: FALSE, "any")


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


def _axes(owner: str, data: Tensor, axis: Any) -> list[int]:
    check_tensor(owner, data)
    return sorted(several_axes(owner, axis, data.ndim))


def _not_empty(owner: str, data: Tensor, axes: Sequence[int]) -> Preconditions:
    needs = Preconditions()
    for axis in axes:
        needs.at_least(
            data.shape[axis],
            1,
            f"{owner}: {describe(data)} has no elements along axis {axis}. "
            "Reduce over axes that are not empty",
        )
    return needs


def _fold(
    reducer: reduction.Reducer, data: Tensor, axes: Sequence[int], keepdims: bool, dtype: str
) -> Tensor:
    def fold(indices: list[Any], over: list[IterVar]) -> Any:
        term = cast(data(*indices), dtype)
        return reducer(term, over) if over else term

    return reduce_over(data, axes, keepdims, f"{data.name}_red", fold)


def sum(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The sum, in `dtype`. By default floats keep theirs, and the others widen to 64 bits."""
    return _fold(reduction.sum, data, _axes("sum", data, axis), keepdims, total_type(data, dtype))


def prod(data: Tensor, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The product, in `dtype`. By default floats keep theirs, and the others widen to 64 bits."""
    axes, result = _axes("prod", data, axis), total_type(data, dtype)
    return rounded(_fold(multiplication, data, axes, keepdims, working_type(result)), result)


def max(data: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The greatest element, or NaN if there is one. With `initial`, an axis may be empty."""
    return _extreme(reduction.max, maximum, data, axis, keepdims, initial)


def min(data: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The least element, or NaN if there is one. With `initial`, an axis may be empty."""
    return _extreme(reduction.min, minimum, data, axis, keepdims, initial)


def _extreme(
    reducer: reduction.Reducer,
    of_two: Callable[[Expr, Expr], Expr],
    data: Tensor,
    axis: Any,
    keepdims: bool,
    initial: Any,
) -> Tensor:
    axes = _axes(reducer.name, data, axis)
    found = _fold(reducer, data, axes, keepdims, data.dtype)
    if initial is None:
        return _not_empty(reducer.name, data, axes).attached_to(found)
    start = fill(reducer.name, "initial", initial, data.dtype)
    if start is reducer.fidentity(data.dtype):
        return found
    return elementwise(of_two, [found, start], f"T_{reducer.name}")


def logsumexp(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(data))), in which nothing overflows. Integers give floats."""
    axes, result = _axes("logsumexp", data, axis), real_type(data.dtype)
    working = working_type(result)
    peaks = _fold(reduction.max, data, axes, keepdims, working)
    shifts = elementwise(lambda peak: if_then_else(isfinite(peak), peak, 0), [peaks], "T_shift")
    without_gradient(shifts)

    def fold(indices: list[Any], over: list[IterVar]) -> Any:
        kept = [0 if a in axes else i for a, i in enumerate(indices) if keepdims or a not in axes]
        term = exp(cast(data(*indices), working) - shifts(*kept))
        return reduction.sum(term, over) if over else term

    totals = reduce_over(data, axes, keepdims, f"{data.name}_sumexp", fold)
    return elementwise(
        lambda total, shift: cast(log(total) + shift, result), [totals, shifts], "T_logsumexp"
    )


def all(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _fold(_every, data, _axes("all", data, axis), keepdims, dtypes.BOOL)


def any(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return _fold(_some, data, _axes("any", data, axis), keepdims, dtypes.BOOL)


def element_count(data: Tensor, axes: Sequence[int], dtype: str) -> Expr:
    """As a float. It is formed in int64, in which no tensor's count wraps."""
    extents = [data.shape[axis] for axis in axes]
    return cast(product(cast(extent, "int64") for extent in extents), dtype)


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean, in the dtype of `data` if that is a float, else in float64."""
    axes = _axes("mean", data, axis)
    dtype = data.dtype if dtypes.is_float(data.dtype) else "float64"
    total = _fold(reduction.sum, data, axes, keepdims, working_type(dtype))
    count = element_count(data, axes, total.dtype)
    return elementwise(lambda value: cast(value / count, dtype), [total], "T_mean")


def argmax(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The row-major position, along the axes, of the first greatest element. NaN is greatest."""
    return position("argmax", data, axis, keepdims, select_last_index, "int64")


def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The row-major position, along the axes, of the first least element. NaN is least."""
    return position("argmin", data, axis, keepdims, select_last_index, "int64")


def position(owner: str, data: Tensor, axis: Any, keepdims: bool, last: bool, dtype: str) -> Tensor:
    """The "argmax" or the "argmin", as a `dtype`."""
    axes = _axes(owner, data, axis)
    extents = [data.shape[each] for each in axes]
    count, needs = product(extents), _not_empty(owner, data, axes)
    if dtype == "int32":
        diagnostic = (
            f"{owner}: int32 cannot number the elements of {describe(data)}. Use int64 extents"
        )
        needs.at_least(max_value(dtype), count, diagnostic)
    # A vector holds twice as many narrow positions.
    counter = "int32" if dtypes.fits(known(count) or 1 << 31, "int32") else dtype

    def beats(a: Expr, b: Expr) -> Expr:
        return (a > b if owner == "argmax" else a < b) | (isnan(a) & ~isnan(b))

    def combine(best: Sequence[Expr], new: Sequence[Expr]) -> list[Expr]:
        # Positions settle ties, so the result does not depend on the order of the terms.
        preferred = new[0] > best[0] if last else new[0] < best[0]
        wins = beats(new[1], best[1]) | (preferred & ~beats(best[1], new[1]))
        return [if_then_else(wins, a, b) for a, b in zip(new, best, strict=True)]

    def start(place: str, value: str) -> tuple[Expr, Expr]:
        worst = (reduction.max if owner == "argmax" else reduction.min).fidentity
        return constant(-1, place) if last else max_value(place), worst(value)

    def fold(indices: list[Any], over: list[IterVar]) -> Any:
        place = cast(linearize([cast(each, counter) for each in over], extents), counter)
        reducer = reduction.Reducer(combine, start, owner)
        return reducer((place, data(*indices)), over) if over else place

    # A stage of its own, so that a kernel need not take the values as an output too.
    both = needs.attached_to(reduce_over(data, axes, keepdims, f"{data.name}_red_temp", fold))
    return elementwise(lambda place: cast(place, dtype), [both], f"{data.name}_red")
