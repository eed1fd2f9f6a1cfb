"""Operators that slide a window over images: convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast, lift, maximum, minimum
from ..tensor import reduction
from ..tensor.axis import reduce_axis
from ..tensor.scalar import ceildiv
from ..tensor.tensor import Tensor
from . import reductions
from .contractions import result_type
from .shapes import (
    as_list,
    check_float,
    check_tensor,
    common_extent,
    describe,
    difference,
    integer,
    known,
    replaced,
    stage,
)
from .transforms import pad


class _Slide(NamedTuple):
    """How a window moves along one dimension."""

    extent: Expr
    taps: Expr
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def slack(self) -> Expr:
        """How far the window can move."""
        return self.extent + lift(self.before + self.after - self.dilation * (self.taps - 1) - 1)

    def positions(self, ceil_mode: bool = False) -> Expr:
        if not ceil_mode:
            return self.slack // self.stride + 1
        starting_inside = ceildiv(self.extent + self.before, self.stride)
        return minimum(ceildiv(self.slack, self.stride) + 1, starting_inside)

    def pixel(self, position: Expr, tap: Any) -> Expr:
        """Into the padded image."""
        return position * self.stride + lift(tap) * self.dilation

    def taps_within(self, position: Expr, begin: Any, end: Any) -> Expr:
        start = position * self.stride
        first = ceildiv(maximum(begin - start, 0), self.dilation)
        return minimum(ceildiv(end - start, self.dilation), self.taps) - first


def _pair(owner: str, what: str, value: Any) -> list[int]:
    values = as_list(value)
    if len(values) not in (1, 2):
        raise ArgumentError(f"{owner}: {what} is {value!r}. Give one integer, or (height, width).")
    return [integer(owner, what, each, least=1) for each in (values[0], values[-1])]


def _padding(owner: str, padding: Any, overhangs: Sequence[Expr]) -> list[Any]:
    """Top, left, bottom and right."""
    if isinstance(padding, str) and padding.upper() in ("SAME", "VALID"):
        totals = overhangs if padding.upper() == "SAME" else [lift(0)] * 2
        return [*((total + 1) // 2 for total in totals), *(total // 2 for total in totals)]
    widths = as_list(padding)
    if isinstance(padding, str) or len(widths) not in (1, 2, 4):
        raise ArgumentError(
            f"{owner}: padding is {padding!r}. Give one integer, (height, width), "
            "(top, left, bottom, right), 'SAME' or 'VALID'."
        )
    return [integer(owner, "padding", each, least=0) for each in widths] * (4 // len(widths))


def _dimensions(owner: str, layout: Any, letters: str) -> list[int]:
    """Where each of `letters` is in `layout`."""
    if not isinstance(layout, str) or sorted(layout) != sorted(letters):
        raise ArgumentError(f"{owner}: the layout is {layout!r}. Use some order of {letters}.")
    return [layout.index(letter) for letter in letters]


def _slides(
    owner: str,
    data: Tensor,
    axes: Sequence[int],
    taps: Sequence[Expr],
    strides: Any,
    dilation: Any,
    padding: Any,
) -> list[_Slide]:
    steps, gaps = _pair(owner, "stride", strides), _pair(owner, "dilation", dilation)
    widths = _padding(owner, padding, [(n - 1) * gap for n, gap in zip(taps, gaps, strict=True)])
    extents = [data.shape[axis] for axis in axes]
    slides = list(map(_Slide, extents, taps, steps, gaps, widths[:2], widths[2:]))
    if any((known(slide.slack) or 0) < 0 for slide in slides):
        raise ArgumentError(
            f"{owner}: a window of {list(taps)} with dilation {gaps} does not fit in "
            f"{describe(data)} with padding {widths}. Pad more, or check the layout."
        )
    return slides


def _padded(
    data: Tensor, axes: Sequence[int], slides: Sequence[_Slide], value: Any, ceil_mode: bool = False
) -> Tensor:
    before = replaced([0] * data.ndim, axes, (slide.before for slide in slides))
    ends = (slide.after + (slide.stride - 1 if ceil_mode else 0) for slide in slides)
    after = replaced([0] * data.ndim, axes, ends)
    if all(known(width) == 0 for width in (*before, *after)):
        return data
    return pad(data, before, after, value, "pad_temp")


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with zero padding. The filter is OIHW, or HWIO for NHWC images."""
    check_tensor("conv2d", input, rank=4)
    check_tensor("conv2d", filter, rank=4)
    _, channel, *image = _dimensions("conv2d", data_layout, "NCHW")
    kernel_layout = kernel_layout or ("HWIO" if data_layout == "NHWC" else "OIHW")
    filter_axes = _dimensions("conv2d", kernel_layout, "OIHW")
    outputs, depth, *taps = (filter.shape[axis] for axis in filter_axes)
    groups = integer("conv2d", "groups", groups, least=1)
    if difference(input.shape[channel], depth * groups) or known(outputs % groups):
        raise ArgumentError(
            f"conv2d: {describe(input)} as {data_layout} and {describe(filter)} as {kernel_layout} "
            f"do not fit groups={groups}. C must be groups times I, and groups must divide O."
        )
    if difference(input.shape[channel], depth * groups) is None:
        depth = common_extent("conv2d", "a group", [depth, ceildiv(input.shape[channel], groups)])
    slides = _slides("conv2d", input, image, taps, strides, dilation, padding)
    padded, dtype = _padded(input, image, slides, 0), result_type(out_dtype, input, filter)
    rc = reduce_axis((0, depth), "rc")
    ry, rx = reduce_axis((0, taps[0]), "ry"), reduce_axis((0, taps[1]), "rx")

    def body(*at: Expr) -> Any:
        source = rc if groups == 1 else at[channel] // (outputs // groups) * depth + rc
        pixel = map(_Slide.pixel, slides, (at[axis] for axis in image), (ry, rx))
        element = padded(*replaced(at, [channel, *image], [source, *pixel]))
        weight = filter(*replaced(at, filter_axes, [at[channel], rc, ry, rx]))
        over = [ry, rx, rc] if channel > max(image) else [rc, ry, rx]
        return reduction.sum(cast(element, dtype) * cast(weight, dtype), over)

    shape = replaced(input.shape, [channel, *image], [outputs, *(s.positions() for s in slides)])
    name = f"conv2d_{data_layout.lower()}"
    return stage(shape, body, name, name, list(data_layout.lower()))


def _check_pool_type(owner: str, data: Tensor, pool_type: str) -> None:
    check_tensor(owner, data, rank=4)
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f"{owner}: pool_type is {pool_type!r}. Use 'max' or 'avg'.")
    if pool_type == "avg":
        check_float(owner, data)


def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """The "max" or "avg" of each window.

    `ceil_mode` adds a last window that sticks out, if it does not start past the image.
    """
    _check_pool_type("pool2d", data, pool_type)
    image, names = _dimensions("pool2d", layout, "NCHW")[2:], list(layout.lower())
    taps = list(map(lift, _pair("pool2d", "kernel", kernel)))
    slides = _slides("pool2d", data, image, taps, stride, dilation, padding)
    shape = replaced(data.shape, image, (slide.positions(ceil_mode) for slide in slides))
    is_max = pool_type == "max"
    padded = _padded(data, image, slides, reductions.lowest(data.dtype) if is_max else 0, ceil_mode)
    over = [reduce_axis((0, taps[0]), "ry"), reduce_axis((0, taps[1]), "rx")]

    def element(at: Sequence[Expr]) -> Expr:
        pixel = map(_Slide.pixel, slides, (at[axis] for axis in image), over)
        return padded(*replaced(at, image, pixel))

    if is_max:
        return stage(
            shape, lambda *at: reductions.greatest(element(at), over), "pool_max", "pool_max", names
        )
    wide = reductions.accumulator_type(data.dtype)
    total = stage(
        shape,
        lambda *at: reduction.sum(cast(element(at), wide), over),
        "pool_sum",
        "pool_sum",
        names,
    )

    def count(slide: _Slide, position: Expr) -> Expr:
        end = slide.before + slide.extent
        if not count_include_pad:
            return slide.taps_within(position, slide.before, end)
        return slide.taps_within(position, 0, end + slide.after) if ceil_mode else slide.taps

    def average(*at: Expr) -> Expr:
        rows, columns = map(count, slides, (at[axis] for axis in image))
        return cast(total(*at) / maximum(rows * columns, 1), data.dtype)

    return stage(shape, average, "pool_avg", "elemwise", names)


def max_pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """The greatest element of each window. By default the stride is the window's size."""
    stride = kernel if stride is None else stride
    return pool2d(data, kernel, stride, dilation, padding, "max", ceil_mode, layout)


def avg_pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> Tensor:
    """The mean of each window. By default the stride is the window's size."""
    stride = kernel if stride is None else stride
    return pool2d(data, kernel, stride, 1, padding, "avg", ceil_mode, layout, count_include_pad)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """The "max" or "avg" of each whole image, whose height and width become 1."""
    _check_pool_type("global_pool", data, pool_type)
    image = _dimensions("global_pool", layout, "NCHW")[2:]
    return (reductions.max if pool_type == "max" else reductions.mean)(data, image, keepdims=True)
