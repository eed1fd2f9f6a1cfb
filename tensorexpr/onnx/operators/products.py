"""Matrix products, and the softmax that goes with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import ops
from ...ir import dtypes
from ...ops.precision import rounded
from ...ops.shapes import check_tensor, one_axis, product
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts
from .shapes import reshaped


@converts("MatMul")
def _matmul(node: Node) -> Tensor:
    return ops.matmul(node.tensor(0), node.tensor(1))


@converts("Gemm", since=7)
def _gemm(node: Node) -> Tensor:
    a, b, c = node.tensor(0), node.tensor(1), node.optional(2)
    check_tensor("Gemm", b, rank=2)
    working = dtypes.working_type(a.dtype)

    def scaled(tensor: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return tensor
        wide = working if dtypes.is_float(working) else "float64"
        return ops.multiply(rounded(tensor, wide), factor)

    result = scaled(ops.matmul(a, b, node["transA"], node["transB"], working), node["alpha"])
    if c is not None and node["beta"]:
        result = ops.add(result, scaled(c, node["beta"]))
    return rounded(result, a.dtype)


@converts("Einsum")
def _einsum(node: Node) -> Tensor:
    return ops.einsum(node["equation"], *node.tensors())


@converts("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Any:
    function = ops.softmax if node.op_type == "Softmax" else ops.log_softmax
    data = node.tensor(0)
    if node.op_type == "Softmax" and data.dtype == "float16" and node.opset >= 13:
        return NotImplemented  # ONNX's definition rounds at each step, which shows in float16
    axis = one_axis(node.op_type, node["axis"], data.ndim)
    return function(data, axis) if node.opset >= 13 else over_trailing(function, data, axis)


def over_trailing(function: Callable[[Tensor, int], Tensor], data: Tensor, axis: int) -> Tensor:
    """Before opset 13, a softmax takes `axis` and all after it together."""
    rows = reshaped(data, [*data.shape[:axis], product(data.shape[axis:])])
    return reshaped(function(rows, axis), data.shape)
