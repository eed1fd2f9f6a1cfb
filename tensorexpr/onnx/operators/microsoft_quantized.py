"""What ONNX Runtime's quantiser writes beside QLinearConv, in its QOperator format.

An operand is three inputs: its integers, their scale and their zero point. All but QGemm are a
float operator between a dequantisation and a quantisation.
"""

from __future__ import annotations

from collections.abc import Sequence

from ... import ops
from ...ir.errors import ModelError
from ...ops.shapes import check_tensor, one_axis
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts, declare
from .microsoft import DOMAIN
from .products import over_trailing
from .quantization import scale_of
from .windows import averaged

_BYTES, _FLOAT = ("uint8", "int8"), ("float",)
_RESULT = {"Y_scale": _FLOAT, "Y_zero_point?": _BYTES}
_POOL = {
    "kernel_shape": "INTS",
    "auto_pad?": "STRING",
    **dict.fromkeys(["strides?", "pads?"], "INTS"),
    **dict.fromkeys(["ceil_mode?", "count_include_pad?", "channels_last?"], "INT"),
}
_UNARY = {
    "QLinearAveragePool": _POOL,
    "QLinearGlobalAveragePool": {"channels_last?": "INT"},
    "QLinearLeakyRelu": {"alpha?": "FLOAT"},
    "QLinearSigmoid": {},
    "QLinearSoftmax": {"axis?": "INT", "opset": "INT"},
}
_BINARY = {"QLinearAdd": ops.add, "QLinearMul": ops.multiply}


def _operand(name: str, types: Sequence[str] = _BYTES) -> dict[str, Sequence[str]]:
    return {name: types, f"{name}_scale": _FLOAT, f"{name}_zero_point?": types}


for _name, _attributes in _UNARY.items():
    declare(DOMAIN, _name, _operand("X") | _RESULT, _attributes)
for _name in _BINARY:
    declare(DOMAIN, _name, _operand("A") | _operand("B") | _RESULT, {})
declare(
    DOMAIN,
    "QLinearConcat",
    {"Y_scale": _FLOAT, "Y_zero_point": _BYTES, "inputs*": _BYTES + _FLOAT},
    {"axis": "INT"},
)
declare(
    DOMAIN,
    "QGemm",
    _operand("A")
    | _operand("B", _BYTES[::-1])  # another choice, so that B's type need not be A's
    | {"C?": ["int32"], "Y_scale?": _FLOAT, "Y_zero_point?": _BYTES},
    {"alpha?": "FLOAT", "transA?": "INT", "transB?": "INT"},
)


def _floats(node: Node, first: int) -> Tensor:
    return ops.dequantize(node.tensor(first), node.tensor(first + 1), node.optional(first + 2))


def _quantized(node: Node, result: Tensor, dtype: str) -> Tensor:
    return ops.quantize(result, node.tensor("Y_scale"), node.optional("Y_zero_point"), dtype)


@converts(*_UNARY, domain=DOMAIN)
def _unary(node: Node) -> Tensor:
    if node.get("channels_last"):
        raise ModelError(
            "it has channels_last. Use the model from before ONNX Runtime optimised it."
        )
    data = _floats(node, 0)
    match node.op_type:
        case "QLinearAveragePool":
            result = averaged(node, data)
        case "QLinearGlobalAveragePool":
            result = ops.global_pool(data, "avg")
        case "QLinearLeakyRelu":
            result = ops.leaky_relu(data, node.get("alpha", 0.01))
        case "QLinearSigmoid":
            result = ops.sigmoid(data)
        case _:
            axis = one_axis(node.op_type, node.get("axis", -1), data.ndim)
            is_old = node["opset"] < 13
            result = over_trailing(ops.softmax, data, axis) if is_old else ops.softmax(data, axis)
    return _quantized(node, result, node.type(0))


@converts(*_BINARY, domain=DOMAIN)
def _binary(node: Node) -> Tensor:
    result = _BINARY[node.op_type](_floats(node, 0), _floats(node, 3))
    return _quantized(node, result, node.type(0))


@converts("QLinearConcat", domain=DOMAIN)
def _concat(node: Node) -> Tensor:
    dtype, firsts = node.type("Y_zero_point"), range(2, len(node.inputs), 3)
    parts = [_quantized(node, _floats(node, first), dtype) for first in firsts]
    return ops.concatenate(parts, node["axis"])


@converts("QGemm", domain=DOMAIN)
def _gemm(node: Node) -> Tensor:
    """Without Y_scale its result is float32."""

    def matrix(name: str) -> Tensor:
        check_tensor(node.op_type, tensor := node.tensor(name), rank=2)
        return ops.transpose(tensor) if node.get(f"trans{name}") else tensor

    zero_points = node.optional("A_zero_point"), node.optional("B_zero_point")
    total = ops.matmul_integer(matrix("A"), matrix("B"), *zero_points)
    if node.has("C"):
        total = ops.add(total, node.tensor("C"))
    factor = ops.multiply(scale_of(node, "A_scale"), scale_of(node, "B_scale"))
    result = ops.multiply(ops.cast(total, "float32"), ops.multiply(factor, node.get("alpha", 1.0)))
    return _quantized(node, result, node.type("A")) if node.has("Y_scale") else result
