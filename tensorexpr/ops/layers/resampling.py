"""Images at another size."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

from ...ir import dtypes
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast, maximum
from ...tensor.broadcast import elementwise
from ...tensor.extents import Preconditions
from ...tensor.math import clamp, lerp, nearbyint
from ...tensor.saturation import saturating_cast
from ...tensor.tensor import Tensor, as_shape
from ..precision import real_type, rounded
from ..shapes import as_list, check_tensor, describe, replaced, stage

_METHODS = {
    "nearest": "nearest", "nearest_neighbor": "nearest",
    "linear": "linear", "bilinear": "linear", "trilinear": "linear",
    "cubic": "cubic", "bicubic": "cubic",
}  # fmt: skip
_SHARPNESS = -0.75
"""The parameter of Keys's cubic, as torch and OpenCV have it."""


def resize(data: Tensor, size: Any, method: str = "linear", align_corners: bool = False) -> Tensor:
    """`data` with the extents `size` in its last dimensions, as torch's `interpolate` gives it.

    `method` is "nearest", "linear" or "cubic". Integers are rounded, and saturate.
    """
    check_tensor("resize", data)
    extents = as_shape(as_list(size), "resize")
    if method not in _METHODS or not 0 < len(extents) <= data.ndim:
        raise ArgumentError(
            f"resize: {describe(data)} cannot be given the size {list(extents)} by the method "
            f'{method!r}. Give an extent for each of its last dimensions, and use "nearest", '
            '"linear" or "cubic".'
        )
    result, needs = data, Preconditions()
    for axis, extent in enumerate(extents, data.ndim - len(extents)):
        diagnostic = f"resize: {describe(data)} has no elements along axis {axis}. Give it some"
        needs.at_least(data.shape[axis], 1, diagnostic)
        result = _along(result, axis, extent, _METHODS[method], bool(align_corners))
    if dtypes.is_float(data.dtype) or result.dtype == data.dtype:
        return needs.attached_to(rounded(result, data.dtype))
    whole = elementwise(lambda x: saturating_cast(nearbyint(x), data.dtype), [result], "T_cast")
    return needs.attached_to(whole)


def _along(data: Tensor, axis: int, new: Expr, method: str, align_corners: bool) -> Tensor:
    old, dtype = data.shape[axis], dtypes.working_type(real_type(data.dtype))

    def body(*at: Expr) -> Expr:
        def element(index: Expr) -> Expr:
            return data(*replaced(at, [axis], [clamp(index, 0, old - 1)]))

        if method == "nearest":
            return element(at[axis] * old // new)
        # The source's position is a fraction of integers, so that bounds can follow it exactly.
        top, bottom = (at[axis] * 2 + 1) * old - new, new * 2
        if align_corners:
            top, bottom = at[axis] * (old - 1), maximum(new - 1, 1)
        weight = cast(top % bottom, dtype) / cast(bottom, dtype)
        blend = _linear if method == "linear" else _cubic
        return blend(lambda step: cast(element(top // bottom + step), dtype), weight)

    return stage(replaced(data.shape, [axis], [new]), body, "T_resize", "injective")


def _linear(tap: Callable[[int], Expr], weight: Expr) -> Expr:
    return lerp(tap(0), tap(1), weight)


def _cubic(tap: Callable[[int], Expr], weight: Expr) -> Expr:
    def near(x: Expr) -> Expr:
        return ((_SHARPNESS + 2) * x - (_SHARPNESS + 3)) * x * x + 1

    def far(x: Expr) -> Expr:
        return (((x - 5) * x + 8) * x - 4) * _SHARPNESS

    weights = far(weight + 1), near(weight), near(1 - weight), far(2 - weight)
    total: Expr = reduce(add, (tap(step) * each for step, each in enumerate(weights, -1)))
    return total
