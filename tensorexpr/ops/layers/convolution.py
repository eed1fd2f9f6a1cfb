"""Convolution in one to three dimensions."""

from __future__ import annotations

from typing import Any

from ...ir.dtypes import working_type
from ...ir.expr import Expr, cast
from ...tensor import reduction
from ...tensor.axis import reduce_axis
from ...tensor.extents import Preconditions
from ...tensor.tensor import Tensor
from ..operands import takes_arrays
from ..precision import result_type
from ..shapes import check_tensor, describe, integer, replaced, stage
from .parameters import with_bias
from .windows import dimensions, of_rank, sliding_window, spatial_letters


@takes_arrays
def conv(
    input: Tensor,
    filter: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    data_layout: str = "",
    kernel_layout: str = "",
    out_dtype: Any = None,
    groups: int = 1,
    bias: Tensor | None = None,
) -> Tensor:
    """Cross-correlation with zero padding, over the one to three spatial dimensions of `input`.

    In two, the layouts are NCHW and OIHW by default, and the filter is HWIO for NHWC images.
    """
    dtype = result_type("conv", out_dtype, input, filter)
    geometry = strides, padding, dilation, data_layout, kernel_layout, groups
    total = conv_in(working_type(dtype), input, filter, *geometry)
    return with_bias("conv", total, bias, (data_layout or "NC").index("C"), dtype)


conv1d, conv2d, conv3d = (of_rank(conv, rank) for rank in (1, 2, 3))


def conv_in(
    dtype: str,
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str,
    kernel_layout: str,
    groups: int,
    pad_value: Any = 0,
) -> Tensor:
    """The stage that forms and sums the products, in `dtype`."""
    letters = spatial_letters("conv", input)
    owner, data_layout = f"conv{len(letters)}d", data_layout or f"NC{letters}"
    check_tensor(owner, filter, rank=input.ndim)
    _, channel, *image = dimensions(owner, data_layout, f"NC{letters}")
    usual = f"{letters}IO" if data_layout == f"N{letters}C" else f"OI{letters}"
    filter_axes = dimensions(owner, kernel_layout or usual, f"OI{letters}")
    outputs, depth, *taps = (filter.shape[axis] for axis in filter_axes)
    needs = Preconditions()
    groups = check_groups(needs, owner, input, channel, filter, filter_axes[:2], groups)
    window = sliding_window(needs, owner, input.shape, image, taps, strides, dilation, padding)
    padded, rc, over = window.padded(input, pad_value), reduce_axis((0, depth), "rc"), window.taps()

    def body(*at: Expr) -> Any:
        source = rc if groups == 1 else at[channel] // (outputs // groups) * depth + rc
        element = padded(*replaced(at, [channel, *image], [source, *window.pixels(at, over)]))
        weight = filter(*replaced(at, filter_axes, [at[channel], rc, *over]))
        axes = [*over, rc] if channel > max(image) else [rc, *over]
        return reduction.sum(cast(element, dtype) * cast(weight, dtype), axes)

    shape = replaced(input.shape, [channel, *image], [outputs, *window.positions])
    name = f"{owner}_{data_layout.lower()}"
    return needs.attached_to(stage(shape, body, name, name, list(data_layout.lower())))


def check_groups(
    needs: Preconditions,
    owner: str,
    input: Tensor,
    channel: int,
    filter: Tensor,
    filter_axes: list[int],
    groups: Any,
) -> int:
    """`filter_axes` are those of the filter's outputs and inputs."""
    count = integer(owner, "groups", groups, least=1)
    outputs, depth = (filter.shape[axis] for axis in filter_axes)
    diagnostic = (
        f"{owner}: {describe(input)} and {describe(filter)} do not fit groups={count}. The "
        f"input's {input.shape[channel]} channels must be groups times the filter's {depth}, and "
        f"groups must divide its {outputs} outputs. Check the layouts"
    )
    needs.equal(input.shape[channel], depth * count, diagnostic)
    needs.equal(outputs % count, 0, diagnostic)
    return count
