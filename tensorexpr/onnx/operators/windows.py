"""Convolution and pooling."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...ir.errors import ModelError
from ...ops.layers.parameters import check_shape
from ...ops.layers.windows import padding_widths, per_dimension
from ...tensor.extents import Preconditions, difference
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts
from .shapes import has_shape

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _auto_pad(node: Node) -> str:
    rule: str = node.get("auto_pad") or "NOTSET"
    if rule not in _AUTO_PADS:
        raise ModelError(f"its auto_pad is {rule!r}. Use one of {', '.join(_AUTO_PADS)}.")
    return rule


def _padding(node: Node) -> Any:
    return node.get("pads", 0) if _auto_pad(node) == "NOTSET" else _auto_pad(node)


def convolution_options(node: Node, filter: Tensor) -> dict[str, Any]:
    declared = node.get("kernel_shape")
    if declared is not None and not has_shape(filter, [*filter.shape[:2], *declared]):
        raise ModelError(
            f"its kernel_shape is {declared}, but its filter is {list(filter.shape)}. "
            "Export the model again."
        )
    return {
        "strides": node.get("strides", 1),
        "padding": _padding(node),
        "dilation": node.get("dilations", 1),
        "groups": node["group"],
    }


@converts("Conv")
def _conv(node: Node) -> Tensor:
    data, filter = node.tensor(0), node.tensor(1)
    return ops.conv(data, filter, bias=node.optional(2), **convolution_options(node, filter))


@converts("DeformConv")
def _deform_conv(node: Node) -> Tensor:
    data, filter, offsets = node.tensor(0), node.tensor(1), node.tensor(2)
    options = convolution_options(node, filter) | {"offset_groups": node["offset_group"]}
    return ops.deform_conv(
        data, filter, offsets, node.optional(4), bias=node.optional(3), **options
    )


@converts("ConvTranspose")
def _conv_transpose(node: Node) -> Tensor:
    data, filter = node.tensor(0), node.tensor(1)
    options = convolution_options(node, filter) | {"output_padding": node.get("output_padding", 0)}
    if node.has("output_shape") or _auto_pad(node) != "NOTSET":
        options["padding"] = 0
    if node.has("output_shape") or _auto_pad(node).startswith("SAME"):
        options |= _fitted_padding(node, ops.conv_transpose(data, filter, **options))
    return ops.conv_transpose(data, filter, bias=node.optional(2), **options)


def _fitted_padding(node: Node, whole: Tensor) -> dict[str, list[int]]:
    """What to cut off the `whole` result, or to add to its far side, for the size that is asked."""
    rank = whole.ndim - 2
    strides = per_dimension(node.op_type, "strides", node.get("strides", 1), rank)
    size: list[Any] = [
        n * stride for n, stride in zip(node.tensor(0).shape[2:], strides, strict=True)
    ]
    if node.has("output_shape"):
        size = per_dimension(node.op_type, "output_shape", node["output_shape"][-rank:], rank)
    extras = per_dimension(node.op_type, "output_padding", node.get("output_padding", 0), rank, 0)
    before, after = [], []
    for axis, (found, wanted) in enumerate(zip(whole.shape[2:], size, strict=True)):
        if (excess := difference(found, wanted)) is None:
            raise ModelError(
                "it has an output_shape, but its images are symbolic. "
                "Fix the named dimensions with sizes=."
            )
        extras[axis] += max(-excess, 0)
        before.append((max(excess, 0) + (_auto_pad(node) != "SAME_UPPER")) // 2)
        after.append(max(excess, 0) - before[-1])
    return {"padding": before + after, "output_padding": extras}


@converts("Col2Im")
def _col2im(node: Node) -> Tensor:
    geometry = node.get("strides", 1), node.get("pads", 0), node.get("dilations", 1)
    return ops.col2im(node.tensor(0), node.extents(1), node.integers(2), *geometry)


def _pool_options(node: Node) -> dict[str, Any]:
    return {
        "kernel": node["kernel_shape"],
        "stride": node.get("strides", 1),
        "padding": _padding(node),
        "dilation": node.get("dilations", 1),
        "ceil_mode": bool(node.get("ceil_mode")),
    }


@converts("MaxPool")
def _max_pool(node: Node) -> Tensor | tuple[Tensor, Tensor]:
    data, options = node.tensor(0), _pool_options(node)
    peaks = ops.max_pool(data, **options)
    if not node.wants(1):
        return peaks
    column_major = bool(node["storage_order"])
    return peaks, ops.argmax_pool(data, across_images=True, column_major=column_major, **options)


@converts("AveragePool")
def _average_pool(node: Node) -> Tensor:
    return averaged(node, node.tensor(0))


def averaged(node: Node, data: Tensor) -> Tensor:
    """`data`, pooled as the node's attributes say."""
    options = _pool_options(node)
    options["count_include_pad"] = bool(node.get("count_include_pad"))
    result, needs = ops.avg_pool(data, **options), Preconditions()
    if options["ceil_mode"] and options["count_include_pad"]:
        diagnostic = (
            "with ceil_mode and count_include_pad, an AveragePool's last window sticks out of the "
            "padding. ONNX's reference counts that part and ONNX Runtime does not, so its meaning "
            "is open. Pad explicitly, or set count_include_pad to 0"
        )
        options["ceil_mode"] = False
        inside = ops.avg_pool(data, **options)
        for extent, fitting in zip(result.shape, inside.shape, strict=True):
            needs.at_least(fitting, extent, diagnostic)
    return needs.attached_to(result)


@converts("LpPool", since=2)
def _lp_pool(node: Node) -> Tensor:
    return ops.lp_pool(node.tensor(0), p=node["p"], **_pool_options(node))


_GLOBAL_POOLS = {"GlobalAveragePool": "avg", "GlobalMaxPool": "max", "GlobalLpPool": "lp"}


@converts(*_GLOBAL_POOLS)
def _global_pool(node: Node) -> Tensor:
    return ops.global_pool(node.tensor(0), _GLOBAL_POOLS[node.op_type], p=node.get("p", 2))


@converts("MaxUnpool")
def _max_unpool(node: Node) -> Tensor:
    data, owner = node.tensor(0), node.op_type
    if node.has(2):
        shape, needs = node.extents(2), Preconditions()
        result = ops.max_unpool(data, node.tensor(1), shape[2:], across_images=True)
        check_shape(needs, owner, result, shape)
        return needs.attached_to(result)
    rank = data.ndim - 2
    size = [
        (extent - 1) * stride + (taps - before - after)
        for extent, stride, taps, before, after in zip(
            data.shape[2:],
            per_dimension(owner, "strides", node.get("strides", 1), rank),
            per_dimension(owner, "kernel_shape", node["kernel_shape"], rank),
            *padding_widths(owner, node.get("pads", 0), rank),
            strict=True,
        )
    ]
    return ops.max_unpool(data, node.tensor(1), size, across_images=True)
