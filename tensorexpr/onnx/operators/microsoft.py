"""Operators of ONNX Runtime's own domain, for which the onnx package has no schemas."""

from __future__ import annotations

from ... import ops
from ...ir.errors import ModelError
from ...ops.layers.parameters import check_shape, with_bias
from ...ops.shapes import integer
from ...tensor.extents import Preconditions
from ...tensor.tensor import Tensor
from ..node import Node
from ..package import onnx
from ..registry import converts, declare
from .shapes import reshaped

_DOMAIN = "com.microsoft"


def _matmul_n_bits_schema() -> onnx.defs.OpSchema:
    schema = onnx.defs.OpSchema
    formal, floats = (
        schema.FormalParameter,
        ["tensor(float)", "tensor(float16)", "tensor(bfloat16)"],
    )
    needed = {"A": "T", "B": "tensor(uint8)", "scales": "T"}
    others = {"zero_points": "Z", "g_idx": "tensor(int32)", "bias": "T"}
    optional = schema.FormalParameterOption.Optional
    return schema(
        "MatMulNBits",
        _DOMAIN,
        1,
        inputs=[
            *(formal(name, kind) for name, kind in needed.items()),
            *(formal(name, kind, param_option=optional) for name, kind in others.items()),
        ],
        outputs=[formal("Y", "T")],
        type_constraints=[("T", floats, ""), ("Z", [*floats, "tensor(uint8)"], "")],
        attributes=[
            schema.Attribute(name, schema.AttrType.INT, required=name in ("K", "N", "block_size"))
            for name in ("K", "N", "block_size", "bits", "accuracy_level", "weight_prepacked")
        ],
    )


declare(_matmul_n_bits_schema())


@converts("MatMulNBits", domain=_DOMAIN)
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
