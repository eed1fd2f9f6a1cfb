"""Operators of ONNX Runtime's own domain, for which the onnx package has no schemas."""

from __future__ import annotations

from ... import ops
from ...ir.errors import ModelError
from ...ops.layers.parameters import check_shape, with_bias
from ...ops.shapes import integer
from ...tensor.extents import Preconditions
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts, declare
from .shapes import reshaped

DOMAIN = "com.microsoft"
_FLOATS = "float", "float16", "bfloat16"

declare(
    DOMAIN,
    "MatMulNBits",
    {
        "A": _FLOATS,
        "B": ["uint8"],
        "scales": _FLOATS,
        "zero_points?": [*_FLOATS, "uint8"],
        "g_idx?": ["int32"],
        "bias?": _FLOATS,
    },
    dict.fromkeys(["K", "N", "block_size", "bits?", "accuracy_level?", "weight_prepacked?"], "INT"),
)


@converts("MatMulNBits", domain=DOMAIN)
def _matmul_n_bits(node: Node) -> Tensor:
    """It is worked out in floats, which meets any accuracy_level."""
    if node.get("bits", 4) != 4 or node.get("weight_prepacked") or node.has("g_idx"):
        raise ModelError(
            "only weights of 4 bits, without g_idx or prepacking, are supported. "
            "Quantise the model so, or with DequantizeLinear and MatMul."
        )
    inner, outputs, size = (integer(node.op_type, k, node[k], 1) for k in ("K", "N", "block_size"))
    data, blocks, needs = node.tensor("A"), -(-inner // size), Preconditions()
    check_shape(needs, node.op_type, data, [*data.shape[:-1], inner])
    packed = reshaped(node.tensor("B"), [outputs, blocks, size // 2])
    scales = reshaped(node.tensor("scales"), [outputs, blocks])
    zero_points: Tensor | int = 8
    if node.has("zero_points") and node.type("zero_points") == "uint8":
        pairs = reshaped(node.tensor("zero_points"), [outputs, (blocks + 1) // 2])
        zero_points = ops.identity(ops.unpack_int4(pairs)[:, :blocks])
    elif node.has("zero_points"):
        zero_points = reshaped(node.tensor("zero_points"), [outputs, blocks])
    total = ops.matmul_int4(data, packed, scales, zero_points)
    result = with_bias(node.op_type, total, node.optional("bias"), total.ndim - 1, total.dtype)
    return needs.attached_to(result)
