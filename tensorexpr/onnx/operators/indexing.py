"""Gathers, scatters, and the operators that cut, pad or mask a tensor by position."""

from __future__ import annotations

import math
from typing import Any

from ... import ops
from ...ir import dtypes
from ...ir.errors import ModelError
from ...ir.expr import Expr, lift, maximum, minimum
from ...ops.shapes import describe, one_axis, replaced, several_axes
from ...tensor.extents import known
from ...tensor.tensor import Tensor
from ..node import Key, Node
from ..registry import converts
from ..values import type_name


def scalar_input(node: Node, key: Key, default: Any = None) -> Any:
    """An input or attribute of one element: a literal if it is known, or else a read."""
    if node.value(key) is None:
        return node.attributes.get(str(key), default)
    tensor = node.tensor(key)
    if any(known(extent) != 1 for extent in tensor.shape):
        raise ModelError(f"{describe(tensor)} should be one number. Give it one element.")
    elements = node.folder.elements(tensor)
    return tensor(*[0] * tensor.ndim) if elements is None else elements[0]


def extent_input(node: Node, key: str) -> Any:
    """An input or attribute of one element, which decides an extent."""
    if node.value(key) is None or dtypes.is_integer(node.type(key)):
        extents = node.extents(key)
    else:
        extents = [int(each) for each in node.array(key).flat if math.isfinite(each)]
    if len(extents) != 1:
        raise ModelError(f"its {key} holds {len(extents)} finite numbers. Give it one.")
    return extents[0]


@converts("GatherElements")
def _gather_elements(node: Node) -> Tensor:
    return ops.take_along_axis(node.tensor(0), node.tensor(1), node["axis"], broadcast=False)


@converts("GatherND")
def _gather_nd(node: Node) -> Tensor:
    return ops.gather_nd(node.tensor(0), node.tensor(1), node.get("batch_dims", 0))


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Tensor:
    data, indices, updates = node.tensors()
    if indices.ndim != data.ndim:
        raise ModelError(f"its indices have rank {indices.ndim}. Give them rank {data.ndim}.")
    return ops.scatter(data, indices, updates, node["axis"], node.get("reduction", "none"))


@converts("ScatterND")
def _scatter_nd(node: Node) -> Tensor:
    data, indices, updates = node.tensors()
    return ops.scatter_nd(data, indices, updates, node.get("reduction", "none"))


@converts("TensorScatter")
def _tensor_scatter(node: Node) -> Tensor:
    if node["mode"] not in ("linear", "circular"):
        raise ModelError(f"its mode is {node['mode']!r}. Use linear or circular.")
    start, wraps = node.tensor(2) if node.has(2) else 0, node["mode"] == "circular"
    return ops.update_slice(node.tensor(0), node.tensor(1), start, node["axis"], wraps)


@converts("ReverseSequence")
def _reverse_sequence(node: Node) -> Tensor:
    data, lengths = node.tensors()
    return ops.reverse_sequence(data, lengths, node["time_axis"], node["batch_axis"])


@converts("Split", since=2)
def _split(node: Node) -> tuple[Tensor, ...]:
    data, count = node.tensor(0), len(node.outputs)
    extent = data.shape[one_axis("Split", node["axis"], data.ndim)]
    if node.has("split"):
        sizes = node.extents("split")
    elif node.has("num_outputs"):
        most = (extent + (count - 1)) // count
        sizes = [
            node.folder.simplified(minimum(most, maximum(extent - most * at, 0)))
            for at in range(count)
        ]
    else:
        sizes = [extent // count] * count
    if len(sizes) != count or node.get("num_outputs", count) != count:
        raise ModelError(f"it has {count} outputs, but another number of pieces. Make them equal.")
    return tuple(ops.split(data, axis=node["axis"], sizes=sizes))


@converts("Tile", since=6)
def _tile(node: Node) -> Tensor:
    data, repeats = node.tensor(0), node.extents(1)
    if len(repeats) != data.ndim:
        raise ModelError(f"it has {len(repeats)} repeats for {describe(data)}. Give one an axis.")
    return ops.tile(data, repeats)


@converts("Pad", since=2)
def _pad(node: Node) -> Tensor:
    """A negative width removes elements, before any are added."""
    data, widths = node.tensor(0), node.extents("pads")
    axes = several_axes("Pad", node.integers("axes") if node.has("axes") else None, data.ndim)
    if len(widths) != 2 * len(axes):
        raise ModelError(f"it has {len(widths)} pads for {len(axes)} axes. Give two for each.")

    def sides(sign: int) -> list[list[Expr]]:
        parts = [node.folder.simplified(maximum(lift(width * sign), 0)) for width in widths]
        zeros = [0] * data.ndim
        return [replaced(zeros, axes, half) for half in (parts[: len(axes)], parts[len(axes) :])]

    (first, last), (before, after) = sides(-1), sides(1)
    value = scalar_input(node, "constant_value" if node.opset >= 11 else "value", 0)
    kept = [n - a - b for n, a, b in zip(data.shape, first, last, strict=True)]
    if node["mode"] == "constant" and any((known(n) or 0) < 0 for n in kept):
        shape = [n + a + b for n, a, b in zip(kept, before, after, strict=True)]
        return ops.full(shape, data.dtype, value)
    if any(known(width) != 0 for width in (*first, *last)):
        data = ops.strided_slice(data, first, [a + n for a, n in zip(first, kept, strict=True)])
    return ops.pad(data, before, after, value, mode=node["mode"])


@converts("Trilu")
def _triangle(node: Node) -> Tensor:
    return (ops.triu if node["upper"] else ops.tril)(node.tensor(0), scalar_input(node, "k", 0))


@converts("EyeLike")
def _eye(node: Node) -> Tensor:
    like = node.tensor(0)
    if like.ndim != 2:
        raise ModelError(f"{describe(like)} is not a matrix. Give it rank 2.")
    dtype = type_name(node["dtype"]) if node.has("dtype") else like.dtype
    return ops.eye(like.shape[0], like.shape[1], node["k"], dtype)


@converts("OneHot")
def _one_hot(node: Node) -> Tensor:
    indices, values = node.tensor("indices"), node.tensor("values")
    if node.shape("values") != (2,):
        raise ModelError(f"its values are {describe(values)}. Give an off and an on value.")
    depth = extent_input(node, "depth")
    off, on = node.folder.elements(values) or (values(0), values(1))
    indices = indices if dtypes.is_integer(indices.dtype) else ops.cast(indices, "int64")
    return ops.one_hot(indices, depth, on, off, node["axis"], values.dtype)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Tensor:
    move = ops.depth_to_space if node.op_type == "DepthToSpace" else ops.space_to_depth
    return move(node.tensor(0), node["blocksize"], node.get("mode", "DCR"))
