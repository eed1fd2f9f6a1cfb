"""Which function converts each operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from .node import Node

Converter: TypeAlias = "Callable[[Node], Any]"
"""Returns the node's one value, or a tuple of them, which may go on past the node's outputs.

NotImplemented leaves the node to the function by which ONNX defines its operator.
"""

_CONVERTERS: dict[tuple[str, str], tuple[int, Converter]] = {}


def converts(*op_types: str, since: int = 1, domain: str = "") -> Callable[[Converter], Converter]:
    """Registers a converter for these operators, from the opset `since` onward."""

    def register(converter: Converter) -> Converter:
        for op_type in op_types:
            assert (domain, op_type) not in _CONVERTERS, f"{op_type} has two converters"
            _CONVERTERS[domain, op_type] = since, converter
        return converter

    return register


def converter_for(domain: str, op_type: str, opset: int) -> Converter | None:
    since, converter = _CONVERTERS.get((domain, op_type), (0, None))
    return converter if since <= opset else None
