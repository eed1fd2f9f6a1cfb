"""Conversions between element types, those that tensorexpr lacks included."""

from __future__ import annotations

from ... import ops
from ...ir import dtypes
from ...ir.errors import ModelError
from ...ops.precision import rounded
from ...tensor.tensor import Tensor
from ..node import Key, Node
from ..registry import converts
from ..values import Value, storage_type, type_name, typed


def _is_minifloat(name: str) -> bool:
    return name.startswith("float") and name not in dtypes.FLOATS


def _width(name: str) -> int:
    """That of a coded type is the first number in its name."""
    return dtypes.bits(name) if name in dtypes.TYPES else int(next(filter(str.isdigit, name)))


def numbers_of(node: Node, key: Key) -> Tensor:
    """An input as a tensor of its values, and not of the bits that stand for them."""
    tensor, name = node.tensor(key), node.type(key)
    return ops.decode_float(tensor, name) if _is_minifloat(name) else tensor


def _wrapped(tensor: Tensor, name: str) -> Tensor:
    """The low bits of each element, as the holder of the narrow integer type `name`."""
    spare = 8 - _width(name)
    return ops.right_shift(ops.left_shift(rounded(tensor, storage_type(name)), spare), spare)


def _narrowed(numbers: Tensor, name: str) -> Tensor:
    """Integers wrap. ONNX leaves a float out of range undefined, and ml_dtypes makes it 0."""
    if not dtypes.is_float(numbers.dtype):
        return _wrapped(numbers, name)
    count = 1 << _width(name)
    least = -count // 2 if dtypes.is_signed(storage_type(name)) else 0
    fits = ops.logical_and(ops.greater(numbers, least - 1), ops.less(numbers, least + count))
    return ops.cast(ops.where(fits, numbers, 0), storage_type(name))


@converts("Cast", "CastLike", since=6)
def _cast(node: Node) -> Value:
    target = type_name(node["to"]) if node.op_type == "Cast" else node.type(1)
    if node.type(0) == target:
        return node.value(0)
    numbers = numbers_of(node, 0)
    if target in dtypes.ELEMENT_TYPES:
        return rounded(numbers, target)
    if not _is_minifloat(target):
        return typed(_narrowed(numbers, target), target)
    rounding = node.get("round_mode", "up") if "e8m0" in target else "nearest"
    return typed(ops.encode_float(numbers, target, bool(node.get("saturate", 1)), rounding), target)


@converts("BitCast")
def _bit_cast(node: Node) -> Value:
    tensor, source, target = node.tensor(0), node.type(0), type_name(node["to"])
    if _width(source) != _width(target):
        raise ModelError(f"{source} and {target} differ in width. Use Cast, or another type.")
    if _width(target) < 8:
        return typed(_wrapped(tensor, target), target)
    convert = ops.cast if dtypes.BOOL in (source, target) else ops.reinterpret
    return typed(convert(tensor, storage_type(target)), target)
