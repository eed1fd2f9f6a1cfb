"""Operators that slide a window over images: convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast, lift, maximum, minimum
from ...tensor import reduction
from ...tensor.axis import reduce_axis
from ...tensor.extents import Preconditions, known
from ...tensor.scalar import ceildiv
from ...tensor.tensor import Tensor
from .. import reductions
from ..borders import pad
from ..precision import result_type, rounded
from ..shapes import as_list, check_float, check_tensor, describe, integer, replaced, stage


class _Slide(NamedTuple):
    """How a window moves along one dimension."""

    extent: Expr
    taps: Expr
    stride: int
    dilation: int
    before: Any
    after: Any
    overhang: int
    """How far the last window may stick out of the padding."""

    @property
    def slack(self) -> Expr:
        """How far the window can move."""
        return self.extent + lift(self.before + self.after - self.dilation * (self.taps - 1) - 1)

    @property
    def positions(self) -> Expr:
        return (self.slack + self.overhang) // self.stride + 1

    @property
    def positions_starting_inside(self) -> Expr:
        return minimum(self.positions, ceildiv(self.extent + self.before, self.stride))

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
    needs: Preconditions,
    owner: str,
    data: Tensor,
    axes: Sequence[int],
    taps: Sequence[Expr],
    strides: Any,
    dilation: Any,
    padding: Any,
    ceil_mode: bool = False,
) -> list[_Slide]:
    steps, gaps = _pair(owner, "stride", strides), _pair(owner, "dilation", dilation)
    widths = _padding(owner, padding, [(n - 1) * gap for n, gap in zip(taps, gaps, strict=True)])
    extents = [data.shape[axis] for axis in axes]
    overhangs = [step - 1 if ceil_mode else 0 for step in steps]
    slides = list(map(_Slide, extents, taps, steps, gaps, widths[:2], widths[2:], overhangs))
    diagnostic = (
        f"{owner}: a window of {list(taps)} with dilation {gaps} does not fit in "
        f"{describe(data)} with padding {widths}. Pad more, or check the layout"
    )
    for slide in slides:
        needs.at_least(slide.slack + slide.overhang, 0, diagnostic)
    return slides


def _padded(data: Tensor, axes: Sequence[int], slides: Sequence[_Slide], value: Any) -> Tensor:
    before = replaced([0] * data.ndim, axes, (slide.before for slide in slides))
    ends = (slide.after + slide.overhang for slide in slides)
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
    dtype = result_type("conv2d", out_dtype, input, filter)
    geometry = strides, padding, dilation, data_layout, kernel_layout, groups
    return rounded(conv2d_in(working_type(dtype), input, filter, *geometry), dtype)


def conv2d_in(
    dtype: str,
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str,
    kernel_layout: str,
    groups: int,
) -> Tensor:
    """The stage that forms and sums the products, in `dtype`."""
    check_tensor("conv2d", input, rank=4)
    check_tensor("conv2d", filter, rank=4)
    _, channel, *image = _dimensions("conv2d", data_layout, "NCHW")
    kernel_layout = kernel_layout or ("HWIO" if data_layout == "NHWC" else "OIHW")
    filter_axes = _dimensions("conv2d", kernel_layout, "OIHW")
    outputs, depth, *taps = (filter.shape[axis] for axis in filter_axes)
    groups = integer("conv2d", "groups", groups, least=1)
    diagnostic = (
        f"conv2d: {describe(input)} as {data_layout} and {describe(filter)} as {kernel_layout} "
        f"do not fit groups={groups}. C must be groups times I, and groups must divide O"
    )
    needs = Preconditions()
    needs.equal(input.shape[channel], depth * groups, diagnostic)
    needs.equal(outputs % groups, 0, diagnostic)
    slides = _slides(needs, "conv2d", input, image, taps, strides, dilation, padding)
    padded = _padded(input, image, slides, 0)
    rc = reduce_axis((0, depth), "rc")
    ry, rx = reduce_axis((0, taps[0]), "ry"), reduce_axis((0, taps[1]), "rx")

    def body(*at: Expr) -> Any:
        source = rc if groups == 1 else at[channel] // (outputs // groups) * depth + rc
        pixel = map(_Slide.pixel, slides, (at[axis] for axis in image), (ry, rx))
        element = padded(*replaced(at, [channel, *image], [source, *pixel]))
        weight = filter(*replaced(at, filter_axes, [at[channel], rc, ry, rx]))
        over = [ry, rx, rc] if channel > max(image) else [rc, ry, rx]
        return reduction.sum(cast(element, dtype) * cast(weight, dtype), over)

    shape = replaced(input.shape, [channel, *image], [outputs, *(s.positions for s in slides)])
    name = f"conv2d_{data_layout.lower()}"
    return needs.attached_to(stage(shape, body, name, name, list(data_layout.lower())))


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
    geometry = kernel, stride, dilation, padding
    return pool(data, *geometry, pool_type, ceil_mode, layout, count_include_pad, ceil_mode)


def pool(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool,
    layout: str,
    count_include_pad: bool,
    starts_inside: bool,
) -> Tensor:
    """`pool2d`. With `starts_inside`, windows that would start past the image are left out."""
    _check_pool_type("pool2d", data, pool_type)
    image, names = _dimensions("pool2d", layout, "NCHW")[2:], list(layout.lower())
    taps = list(map(lift, _pair("pool2d", "kernel", kernel)))
    needs = Preconditions()
    slides = _slides(needs, "pool2d", data, image, taps, stride, dilation, padding, ceil_mode)
    counts = (s.positions_starting_inside if starts_inside else s.positions for s in slides)
    shape = replaced(data.shape, image, counts)
    is_max = pool_type == "max"
    padded = _padded(data, image, slides, reduction.max.fidentity(data.dtype) if is_max else 0)
    over = [reduce_axis((0, taps[0]), "ry"), reduce_axis((0, taps[1]), "rx")]

    def element(at: Sequence[Expr]) -> Expr:
        pixel = map(_Slide.pixel, slides, (at[axis] for axis in image), over)
        return padded(*replaced(at, image, pixel))

    if is_max:
        return needs.attached_to(
            stage(
                shape,
                lambda *at: reduction.max(element(at), over),
                "pool_max",
                "pool_max",
                names,
            )
        )
    wide = working_type(data.dtype)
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

    return needs.attached_to(stage(shape, average, "pool_avg", "elemwise", names))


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
