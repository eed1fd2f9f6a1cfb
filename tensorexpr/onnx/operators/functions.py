"""Elementary functions, activations and operators on bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import ops
from ...ir import dtypes
from ...ir.errors import ModelError
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts
from .casts import numbers_of

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseNot": ops.bitwise_not,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "HardSwish": ops.hardswish,
    "Log1p": ops.log1p,
    "Mish": ops.mish,
    "Reciprocal": ops.reciprocal,
    "Round": ops.round,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Tan": ops.tan,
}
_BITWISE = {
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}
_SHIFTS = {"LEFT": ops.left_shift, "RIGHT": ops.right_shift}


@converts(*_UNARY)
def _unary(node: Node) -> Tensor:
    return _UNARY[node.op_type](node.tensor(0))


@converts(*_BITWISE)
def _bitwise(node: Node) -> Tensor:
    return _BITWISE[node.op_type](*node.operands())


@converts("BitShift")
def _shift(node: Node) -> Tensor:
    if node["direction"] not in _SHIFTS:
        raise ModelError(f"its direction is {node['direction']!r}. Use LEFT or RIGHT.")
    return _SHIFTS[node["direction"]](*node.operands())


@converts("Mod")
def _remainder(node: Node) -> Tensor:
    return (ops.fmod if node["fmod"] else ops.floor_mod)(*node.operands())


@converts("IsNaN")
def _is_nan(node: Node) -> Tensor:
    return ops.isnan(numbers_of(node, 0))


@converts("IsInf")
def _is_infinite(node: Node) -> Tensor:
    x = numbers_of(node, 0)
    if node["detect_positive"] and node["detect_negative"]:
        return ops.isinf(x)
    if node["detect_positive"] or node["detect_negative"]:
        return ops.equal(x, float("inf" if node["detect_positive"] else "-inf"))
    return ops.full(x.shape, dtypes.BOOL, False)


@converts("LeakyRelu", "Elu", since=6)
def _leaky(node: Node) -> Tensor:
    return (ops.elu if node.op_type == "Elu" else ops.leaky_relu)(node.tensor(0), node["alpha"])


@converts("Selu", since=6)
def _selu(node: Node) -> Tensor:
    return ops.multiply(ops.elu(node.tensor(0), node["alpha"]), node["gamma"])


@converts("PRelu", since=7)
def _prelu(node: Node) -> Tensor:
    return ops.prelu(node.tensor(0), node.tensor(1), axis=-1)


@converts("HardSigmoid", since=6)
def _hard_sigmoid(node: Node) -> Tensor:
    return ops.hardsigmoid(node.tensor(0), node["alpha"], node["beta"])


@converts("Swish")
def _swish(node: Node) -> Any:
    return ops.silu(node.tensor(0)) if node["alpha"] == 1 else NotImplemented
