"""What flows along the edges of a graph, and ONNX's element types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir import dtypes
from ..ir.errors import ModelError
from ..tensor.constant import ConstantOp
from ..tensor.tensor import Tensor
from .package import onnx

Array: TypeAlias = np.ndarray[Any, Any]

_SIGNED_CODES = ("int2", "int4")
_CODED_PREFIXES = (*_SIGNED_CODES, "uint2", "uint4", "float4_", "float6_", "float8_")


class Coded(NamedTuple):
    """A tensor of a type that tensorexpr lacks, one element to a byte.

    An integer is held as its value, in int8 or uint8. A float is held as its bits, in uint8.
    """

    tensor: Tensor
    type: str


Value: TypeAlias = "Tensor | Coded | list[Value] | None"
"""A list is a sequence. None is an input that is left out, or an empty optional."""


def type_name(number: int) -> str:
    """The name that NumPy or ml_dtypes has for one of ONNX's element types."""
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"{number} is none of ONNX's element types. Export the model again.")
    name: str = onnx.helper.tensor_dtype_to_np_dtype(number).name
    if name not in dtypes.ELEMENT_TYPES and not name.startswith(_CODED_PREFIXES):
        raise ModelError(
            f"tensors of type {onnx.TensorProto.DataType.Name(number)} are not supported. "
            "Cut the model so that it works on real numbers only."
        )
    return name


def type_number(name: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))


def storage_type(name: str) -> str:
    """The dtype of the tensor that holds elements of this type."""
    if name in dtypes.ELEMENT_TYPES:
        return name
    return "int8" if name in _SIGNED_CODES else "uint8"


def typed(tensor: Tensor, name: str) -> Tensor | Coded:
    """The value of type `name` that `tensor` holds."""
    return tensor if name == tensor.dtype else Coded(tensor, name)


def type_of(value: Tensor | Coded) -> str:
    return value.type if isinstance(value, Coded) else value.dtype


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value.tensor if isinstance(value, Coded) else value


def to_storage(array: Array) -> Array:
    """An array of any of ONNX's types, as a kernel takes it."""
    storage = storage_type(type_name(type_number(array.dtype.name)))
    return array.astype(storage) if array.dtype.name in _SIGNED_CODES else array.view(storage)


def from_storage(array: Array, name: str) -> Array:
    return array.astype(name) if name in _SIGNED_CODES else array.view(name)


def constant_value(array: Array, name: str) -> Tensor | Coded:
    """As te.constant, for an array that nobody will change, and so without a copy."""
    stored = np.require(to_storage(array), requirements=["C", "A"])
    stored.flags.writeable = False
    return typed(ConstantOp(name, stored).output(0), array.dtype.name)
