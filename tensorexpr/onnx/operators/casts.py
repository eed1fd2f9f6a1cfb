"""Conversions between element types."""

from __future__ import annotations

from ... import ops
from ...ir import dtypes
from ...ir.errors import ModelError
from ..node import Node
from ..registry import converts
from ..values import Value, type_name


@converts("Cast", "CastLike", since=6)
def _cast(node: Node) -> Value:
    source = node.type(0)
    target = type_name(node["to"]) if node.op_type == "Cast" else node.type(1)
    if source == target:
        return node.value(0)
    if not {source, target} <= {*dtypes.ELEMENT_TYPES}:
        raise ModelError(f"{source} cannot be converted to {target}. Use wider types.")
    return ops.cast(node.tensor(0), target)
