"""Which function converts each operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from .package import onnx

if TYPE_CHECKING:
    from .node import Node

Converter: TypeAlias = "Callable[[Node], Any]"
"""Returns the node's one value, or a tuple of them, which may go on past the node's outputs.

NotImplemented leaves the node to the function by which ONNX defines its operator.
"""

_CONVERTERS: dict[tuple[str, str], tuple[int, Converter]] = {}
_DECLARED: dict[tuple[str, str], onnx.defs.OpSchema] = {}


def converts(*op_types: str, since: int = 1, domain: str = "") -> Callable[[Converter], Converter]:
    """Registers a converter for these operators, from the opset `since` onward."""

    def register(converter: Converter) -> Converter:
        for op_type in op_types:
            assert (domain, op_type) not in _CONVERTERS, f"{op_type} has two converters"
            _CONVERTERS[domain, op_type] = since, converter
        return converter

    return register


def declare(schema: onnx.defs.OpSchema) -> None:
    """Adds the schema of an operator from a domain that the onnx package does not know."""
    _DECLARED[schema.domain, schema.name] = schema


@lru_cache(maxsize=1024)
def schema_for(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return _DECLARED.get((domain, op_type))


def converter_for(domain: str, op_type: str, opset: int) -> Converter | None:
    since, converter = _CONVERTERS.get((domain, op_type), (0, None))
    return converter if since <= opset else None
