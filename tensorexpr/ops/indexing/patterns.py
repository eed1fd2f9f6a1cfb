"""Tensors whose elements follow from their positions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import dtypes
from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.expr import Expr, cast, is_operand, lift
from ...tensor.axis import INFERRED
from ...tensor.scalar import if_then_else
from ...tensor.slices import View
from ...tensor.tensor import Tensor, as_shape
from ..precision import fill
from ..shapes import check_indices, check_tensor, describe, one_axis, stage

_UNITS = 1024


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """The numbers from `start` by `step` that come before `stop`, or from 0 before `start`.

    An end may be a symbolic integer. The default dtype is int64 or float32.
    """
    start, stop = (0, start) if stop is None else (start, stop)
    given = start, stop, step
    if not (all(map(is_operand, given)) and isinstance(given[2], numbers.Real) and step):
        raise ArgumentError(
            f"arange is given {given}. Use numbers, and a constant step other than 0."
        )
    is_whole = not any(dtypes.is_float(lift(each).dtype) for each in given)
    working, default = ("int64", "int64") if is_whole else ("float64", "float32")
    if not is_whole and all(map(_is_finite, given)):
        count = lift(max(math.ceil((stop - start) / step), 0))
    else:
        (count,) = View("arange", (INFERRED,)).sliced([slice(*_as_integers(given))]).shape
    result = dtypes.canonical(default if dtype is None else dtype)

    def body(i: Expr) -> Expr:
        return cast(cast(start, working) + cast(i, working) * step, result)

    return stage([count], body, "T_arange", "injective")


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _as_integers(given: Sequence[Any]) -> Sequence[Any]:
    """A range's ends and step, in a unit that makes all of them whole."""
    floats = {at: each for at, each in enumerate(given) if dtypes.is_float(lift(each).dtype)}
    if not floats:
        return given
    if not all(_is_finite(each) and float(each) * _UNITS % 1 == 0 for each in floats.values()):
        raise ArgumentError(
            f"arange is given {given}. A range of floats needs finite constants, which beside a "
            f"symbolic end must be multiples of 1/{_UNITS}."
        )
    unit = max(float(each).as_integer_ratio()[1] for each in floats.values())
    return [int(each * unit) if at in floats else each * unit for at, each in enumerate(given)]


def _diagonal(owner: str, k: Any) -> Expr:
    if not (is_operand(k) and dtypes.is_integer(lift(k).dtype)):
        raise ArgumentTypeError(f"{owner}: k is {k!r}. Use an integer, or a tensor of rank 0.")
    return lift(k)


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = "float32") -> Tensor:
    """An `n` by `m` matrix of zeros, with ones on the diagonal `k` places above the main one."""
    shape, diagonal = as_shape((n, n if m is None else m), "eye"), _diagonal("eye", k)
    result = dtypes.canonical(dtype)
    return stage(shape, lambda i, j: cast((j - i).equal(diagonal), result), "T_eye", "injective")


def tril(m: Tensor, k: Any = 0) -> Tensor:
    """The matrices in `m`, with zeros above the diagonal `k` places above the main one."""
    return _triangle("tril", m, lambda offset: offset <= _diagonal("tril", k))


def triu(m: Tensor, k: Any = 0) -> Tensor:
    """The matrices in `m`, with zeros below the diagonal `k` places above the main one."""
    return _triangle("triu", m, lambda offset: offset >= _diagonal("triu", k))


def _triangle(owner: str, m: Tensor, is_kept: Callable[[Expr], Expr]) -> Tensor:
    check_tensor(owner, m)
    if m.ndim < 2:
        raise ArgumentError(
            f"{owner}: {describe(m)} has no rows and columns. Give it rank 2 or more."
        )

    def body(*at: Expr) -> Expr:
        return if_then_else(is_kept(at[-1] - at[-2]), m(*at), cast(0, m.dtype))

    return stage(m.shape, body, f"T_{owner}", "injective")


def one_hot(
    indices: Tensor,
    depth: Any,
    on_value: Any = 1,
    off_value: Any = 0,
    axis: int = -1,
    dtype: Any = "int64",
) -> Tensor:
    """A new `axis` of extent `depth`, with `on_value` at each index and `off_value` elsewhere.

    A negative index counts from the end, and one out of range is on nowhere.
    """
    check_indices("one_hot", indices)
    along, (extent,) = one_axis("one_hot", axis, indices.ndim + 1), as_shape([depth], "one_hot")
    on = fill("one_hot", "on_value", on_value, dtypes.canonical(dtype))
    off = fill("one_hot", "off_value", off_value, on.dtype)

    def body(*at: Expr) -> Expr:
        index = indices(*at[:along], *at[along + 1 :])
        return if_then_else(index.equal(at[along]) | index.equal(at[along] - extent), on, off)

    shape = [*indices.shape[:along], extent, *indices.shape[along:]]
    return stage(shape, body, "T_one_hot", "injective")
