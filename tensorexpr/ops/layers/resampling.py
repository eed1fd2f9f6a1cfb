"""Images at another size.

An element's position in the source is a fraction of integers, so that bounds can follow it exactly.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ...ir import dtypes
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast, lift, maximum, minimum
from ...tensor import reduction
from ...tensor.axis import reduce_axis
from ...tensor.broadcast import elementwise
from ...tensor.extents import Preconditions
from ...tensor.math import abs, clamp, lerp, nearbyint
from ...tensor.saturation import saturating_cast
from ...tensor.scalar import ceildiv, if_then_else
from ...tensor.tensor import Tensor, as_shape
from .. import reductions
from ..precision import real_type, rounded
from ..shapes import as_list, check_tensor, describe, replaced, several_axes, stage
from .parameters import chosen

METHODS = {
    "nearest": "nearest", "nearest_neighbor": "nearest",
    "linear": "linear", "bilinear": "linear", "trilinear": "linear",
    "cubic": "cubic", "bicubic": "cubic",
}  # fmt: skip
SHARPNESS = -0.75
"""The parameter of Keys's cubic, as torch and OpenCV have it."""
_FINEST = 1 << 24
"""The largest denominator of a scale or of a crop, with which positions still fit in 64 bits."""


class _Axis(NamedTuple):
    """One dimension's extents, and its scale `up / down`, which need not be their ratio."""

    old: Expr
    new: Expr
    up: Expr
    down: Expr
    crop: Sequence[Fraction] = ()

    def centred(self, index: Expr) -> Expr:
        """The numerator, over `2 * up`, of the position whose pixel has the same centre."""
        return (index * 2 + 1) * self.down - self.up

    def cropped(self, index: Expr) -> tuple[Expr, Expr]:
        unit = min(math.lcm(*(end.denominator for end in self.crop)), _FINEST)
        start, end = (round(each * unit) for each in self.crop)
        gaps = maximum(self.new - 1, 1)
        halves = index * 2 + gaps - (self.new - 1)  # a single element lies in the middle
        return (gaps * (2 * start) + halves * (end - start)) * (self.old - 1), gaps * (2 * unit)


_COORDINATES: dict[str, Callable[[_Axis, Expr], tuple[Expr, Expr]]] = {
    "half_pixel": lambda a, i: (a.centred(i), a.up * 2),
    "half_pixel_symmetric": lambda a, i: (a.centred(i) + a.old * a.up - a.new * a.down, a.up * 2),
    "pytorch_half_pixel": lambda a, i: (a.centred(i) * minimum(a.new - 1, 1), a.up * 2),
    "tf_half_pixel_for_nn": lambda a, i: (a.centred(i) + a.up, a.up * 2),
    "align_corners": lambda a, i: (i * (a.old - 1), maximum(a.new - 1, 1)),
    "asymmetric": lambda a, i: (i * a.down, a.up),
}
_ROUNDINGS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "floor": lambda top, bottom: top // bottom,
    "ceil": ceildiv,
    "round_prefer_floor": lambda top, bottom: ceildiv(top * 2 - bottom, bottom * 2),
    "round_prefer_ceil": lambda top, bottom: (top * 2 + bottom) // (bottom * 2),
}


def as_fraction(value: Any) -> Fraction:
    """The simple fraction that a float32 stands for, such as 3/5 for 0.6, if there is one."""
    if not isinstance(value, numbers.Real) or not -_FINEST < float(value) < _FINEST:
        raise ArgumentError(f"resize: {value!r} is no scale or end of a crop. Use a finite number.")
    exact = value if isinstance(value, Fraction) else Fraction(float(value))
    simple = exact.limit_denominator(1 << 12)
    is_same = np.float32(float(simple)) == np.float32(float(exact))
    return simple if is_same else exact.limit_denominator(_FINEST)


def resize(
    data: Tensor,
    size: Any = None,
    method: str = "linear",
    align_corners: bool = False,
    *,
    scales: Any = None,
    axes: Any = None,
    coordinates: str | None = None,
    rounding: str = "floor",
    sharpness: float = SHARPNESS,
    antialias: bool = False,
    exclude_outside: bool = False,
    crop: Sequence[tuple[float, float]] | None = None,
    fill_value: float = 0,
) -> Tensor:
    """`data` with the extents `size` in its last dimensions, as torch's `interpolate` gives it.

    `method` is "nearest", "linear" or "cubic". Integers are rounded, and saturate. The keywords
    are the further modes of ONNX's Resize.
    """
    check_tensor("resize", data)
    method = chosen("resize", "the method", method, METHODS)
    if coordinates is None:
        centred = "align_corners" if align_corners else "half_pixel"
        coordinates = "asymmetric" if method == "nearest" else centred
    resampler = _Resampler(
        method,
        _Axis.cropped if crop else chosen("resize", "coordinates", coordinates, _COORDINATES),
        chosen("resize", "rounding", rounding, _ROUNDINGS),
        float(sharpness),
        bool(antialias),
        bool(exclude_outside),
    )
    result, needs = data, Preconditions()
    resized = _resized_axes(data, size, scales, axes, crop)
    for at, axis in resized.items():
        diagnostic = f"resize: {describe(data)} has no elements along axis {at}. Give it some"
        needs.at_least(axis.old, 1, diagnostic)
        result = resampler.along(result, at, axis)
    if crop:
        result = _filled(result, resized, fill_value)
    if dtypes.is_float(data.dtype) or result.dtype == data.dtype:
        return needs.attached_to(rounded(result, data.dtype))
    whole = elementwise(lambda x: saturating_cast(nearbyint(x), data.dtype), [result], "T_cast")
    return needs.attached_to(whole)


def _resized_axes(data: Tensor, size: Any, scales: Any, axes: Any, crop: Any) -> dict[int, _Axis]:
    extents = None if size is None else as_shape(as_list(size), "resize")
    factors = None if scales is None else [as_fraction(each) for each in as_list(scales)]
    counts = {len(each) for each in (extents, factors) if each is not None}
    count = max(counts, default=0)
    places = range(data.ndim)[-count:] if axes is None else several_axes("resize", axes, data.ndim)
    if not count or counts != {len(places)} or (crop and np.shape(crop) != (count, 2)):
        raise ArgumentError(
            f"resize: {describe(data)} cannot be given the size {size} or the scales {scales}. "
            "Give an extent or a scale, and any crop's two ends, for each of the axes: by default "
            "its last ones."
        )
    if factors and min(factors) <= 0:
        raise ArgumentError(f"resize: the scales are {scales}. Use numbers above 0.")
    found = {}
    for number, at in enumerate(places):
        old = data.shape[at]
        if factors:
            up, down = map(lift, factors[number].as_integer_ratio())
        else:
            up, down = (extents or ())[number], old
        new = extents[number] if extents else old * up // down
        found[at] = _Axis(
            old, new, up, down, [as_fraction(x) for x in crop[number]] if crop else ()
        )
    return found


def _filled(data: Tensor, resized: dict[int, _Axis], value: float) -> Tensor:
    """With `value` where the crop lies outside the source."""

    def body(*at: Expr) -> Expr:
        result = data(*at)
        for place, axis in resized.items():
            top, bottom = axis.cropped(at[place])
            inside = (top >= 0) & (top <= bottom * (axis.old - 1))
            result = if_then_else(inside, result, cast(value, data.dtype))
        return result

    return stage(data.shape, body, "T_resize_fill", "injective")


class _Resampler(NamedTuple):
    method: str
    position: Callable[[_Axis, Expr], tuple[Expr, Expr]]
    nearest: Callable[[Expr, Expr], Expr]
    sharpness: float
    antialias: bool
    exclude_outside: bool

    def along(self, data: Tensor, place: int, axis: _Axis) -> Tensor:
        dtype = dtypes.working_type(real_type(data.dtype))
        is_filtered = self.method != "nearest" and (self.antialias or self.exclude_outside)
        weights = self._weights(axis, dtype) if is_filtered else None

        def body(*at: Expr) -> Any:
            def element(index: Expr) -> Expr:
                return data(*replaced(at, [place], [clamp(index, 0, axis.old - 1)]))

            def tap(step: Any) -> Expr:
                return cast(element(top // bottom + step), dtype)

            top, bottom = self.position(axis, at[place])
            if self.method == "nearest":
                return element(self.nearest(top, bottom))
            if weights is not None:
                k = reduce_axis((0, weights.shape[1]), "tap")
                return reduction.sum(tap(k + 1 - weights.shape[1] // 2) * weights(at[place], k), k)
            fraction = cast(top % bottom, dtype) / cast(bottom, dtype)
            if self.method == "linear":
                return lerp(tap(0), tap(1), fraction)
            cubic = cubic_weights(fraction, self.sharpness)
            return reduce(add, (tap(step) * weight for step, weight in cubic.items()))

        return stage(replaced(data.shape, [place], [axis.new]), body, "T_resize", "injective")

    def _weights(self, axis: _Axis, dtype: str) -> Tensor:
        """For each new element, those of its taps, which add up to 1."""
        radius = 1 if self.method == "linear" else 2
        widened = maximum(axis.down, axis.up) if self.antialias else axis.up
        reach = ceildiv(widened * radius, maximum(axis.up, 1))

        def weight(index: Expr, tap: Expr) -> Expr:
            (top, bottom), step = self.position(axis, index), tap + 1 - reach
            fraction = cast(top % bottom, dtype) / cast(bottom, dtype)
            x = abs(cast(step, dtype) - fraction) * (cast(axis.up, dtype) / cast(widened, dtype))
            value = 1 - x
            if self.method == "cubic":
                value = if_then_else(x <= 1, _near(x, self.sharpness), _far(x, self.sharpness))
            counts, source = x < radius, top // bottom + step
            if self.exclude_outside:
                counts &= (source >= 0) & (source < axis.old)
            return if_then_else(counts, value, 0)

        raw = stage([axis.new, reach * 2], weight, "T_resize_filter", "injective")
        totals = reductions.sum(raw, 1, keepdims=True)
        return elementwise(lambda each, total: each / total, [raw, totals], "T_resize_weights")


def _near(x: Expr, sharpness: float) -> Expr:
    return ((sharpness + 2) * x - (sharpness + 3)) * x * x + 1


def _far(x: Expr, sharpness: float) -> Expr:
    return (((x - 5) * x + 8) * x - 4) * sharpness


def cubic_weights(fraction: Expr, sharpness: float = SHARPNESS) -> dict[int, Expr]:
    """Of the four taps around a position, by their distance from the one at its floor."""
    return {
        -1: _far(fraction + 1, sharpness),
        0: _near(fraction, sharpness),
        1: _near(1 - fraction, sharpness),
        2: _far(2 - fraction, sharpness),
    }
