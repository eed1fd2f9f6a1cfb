"""A node against the schema of its operator: its attributes, and the types that go in and out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ..ir.errors import ModelError
from ..tensor.tensor import Tensor
from .package import onnx
from .values import Coded, Value, type_number, type_of, typed


def check_node(
    schema: onnx.defs.OpSchema,
    inputs: Sequence[Value],
    outputs: Sequence[str],
    attributes: Mapping[str, onnx.AttributeProto],
) -> None:
    for what, count, least, most in (
        ("inputs", len(inputs), schema.min_input, schema.max_input),
        ("outputs", len(outputs), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            raise _invalid(f"it has {count} {what}, but takes {bound}")
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes.items():
        if name not in declared:
            raise _invalid(f"it has the attribute {name!r}, which its operator lacks in this opset")
        if attribute.type != int(declared[name].type):
            raise _invalid(f"its attribute {name} is not of the type {declared[name].type.name}")
    for name, formal in declared.items():
        if formal.required and name not in attributes:
            raise _invalid(f"it lacks the attribute {name}")
    _bound_types(schema, inputs)


def with_coded_types(
    schema: onnx.defs.OpSchema, inputs: Sequence[Value], outputs: Sequence[Value]
) -> list[Value]:
    """Gives an output the type of the inputs that it shares one with, as in a Transpose."""
    if not any(isinstance(value, Coded) for value in inputs):
        return list(outputs)
    bound = _bound_types(schema, inputs)
    return [
        typed(value, bound.get(_formal(schema.outputs, at).type_str, value.dtype))
        if isinstance(value, Tensor)
        else value
        for at, value in enumerate(outputs)
    ]


def _bound_types(schema: onnx.defs.OpSchema, inputs: Sequence[Value]) -> dict[str, str]:
    """The element type that each type variable stands for."""
    bound: dict[str, str] = {}
    formals = schema.inputs
    for at, value in enumerate(inputs):
        if not isinstance(value, Tensor | Coded):
            continue
        formal, name = _formal(formals, at), type_of(value)
        if not {_spelled(name), f"optional({_spelled(name)})"} & formal.types:
            raise _invalid(f"its input {formal.name} cannot be a tensor of {name}")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, name) != name:
            raise _invalid(f"its input {formal.name} is {name}, not {bound[formal.type_str]}")
    return bound


def _formal(formals: Sequence[Any], position: int) -> Any:
    """The last one may stand for any number."""
    return formals[min(position, len(formals) - 1)]


@cache
def _spelled(name: str) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(type_number(name)).lower()})"


def _invalid(cause: str) -> ModelError:
    return ModelError(f"{cause}. The model is not valid ONNX: export it again.")
