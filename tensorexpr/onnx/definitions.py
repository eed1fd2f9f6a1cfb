"""What defines each operator of a model: a converter, a function of ONNX's, or one of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ir.errors import LimitError, ModelError
from ..tables import printable
from ..tensor.extents import known
from . import operators  # noqa: F401  (registers the converters)
from .package import onnx
from .registry import Converter, converter_for, schema_for
from .values import Value, tensors_in, type_number, type_of

MAX_NESTING = 32
"""Of subgraphs and calls of functions."""

_NODES_LISTED = 5

Opsets = Mapping[str, int]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def label_of(node: onnx.NodeProto) -> str:
    """A node need not have a name, but its outputs do."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Standard(NamedTuple):
    """One of ONNX's own operators, in one opset."""

    schema: onnx.defs.OpSchema
    opset: int

    @property
    def converter(self) -> Converter | None:
        return converter_for(self.schema.domain, self.schema.name, self.opset)

    @property
    def is_function(self) -> bool:
        return bool(self._versions())

    def function(self, node: onnx.NodeProto, inputs: Sequence[Value]) -> onnx.FunctionProto:
        """Its body, which may depend on the node's attributes and on its inputs' types."""
        versions = self._versions()
        version = max((v for v in versions if v <= self.opset), default=min(versions))
        schema: Any = self.schema  # onnx's stubs lack these methods
        if versions[version]:
            types = [_type_proto(value).SerializeToString() for value in inputs]
            build = schema.get_context_dependent_function_with_opset_version
            try:
                body = build(version, node.SerializeToString(), types)
            except (onnx.shape_inference.InferenceError, RuntimeError, ValueError) as error:
                raise ModelError(f"ONNX rejects it: {error} Export the model again.") from None
        else:
            body = schema.get_function_with_opset_version(version)
        if not body:
            raise ModelError(
                "ONNX has no definition of it for these types and attributes. "
                "Export it as simpler operators."
            )
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
        return function

    def _versions(self) -> dict[int, bool]:
        """The opsets for which it has a body, and whether that depends on the node."""
        schema: Any = self.schema
        fixed = schema.function_opset_versions
        dependent = schema.context_dependent_function_opset_versions
        return dict.fromkeys(fixed, False) | dict.fromkeys(dependent, True)


def _type_proto(value: Value) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_type_proto(value[0] if value else None))
    shape = [known(extent) for extent in next(tensors_in(value)).shape]
    return onnx.helper.make_tensor_type_proto(type_number(type_of(value)), shape)


class Definitions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}

    def find(self, node: onnx.NodeProto, opsets: Opsets) -> Standard | onnx.FunctionProto | None:
        domain = _domain(node.domain)
        opset = opsets.get(domain, 0)
        if (schema := schema_for(domain, node.op_type, opset)) is not None:
            standard = Standard(schema, opset)
            if standard.converter or standard.is_function:
                return standard
        return self._functions.get((domain, node.op_type, node.overload))

    def check_supported(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> None:
        """Lists every operator that has no definition, in subgraphs and functions too."""
        missing: dict[str, list[str]] = {}
        for node, opset, path in self._undefined(nodes, opsets, (), set()):
            domain = _domain(node.domain)
            operator = f"{domain}{'.' * bool(domain)}{node.op_type} (opset {opset})"
            missing.setdefault(operator, []).append(repr("/".join(path)))
        if missing:
            lines = "".join(
                f"\n  {printable(op)}: {_abridged(labels)}" for op, labels in missing.items()
            )
            raise ModelError(
                f"these operators are not supported:{lines}\n"
                "Export the model without them, or cut it there with onnx.utils.extract_model."
            )

    def _undefined(
        self,
        nodes: Iterable[onnx.NodeProto],
        opsets: Opsets,
        outer: tuple[str, ...],
        seen: set[int],
    ) -> Iterator[tuple[onnx.NodeProto, int | None, tuple[str, ...]]]:
        check_nesting(len(outer))
        for node in nodes:
            found, path = self.find(node, opsets), (*outer, label_of(node))
            if found is None:
                yield node, opsets.get(_domain(node.domain)), path
            elif isinstance(found, onnx.FunctionProto) and id(found) not in seen:
                seen.add(id(found))
                inner = {**opsets, **opsets_of(found.opset_import)}
                yield from self._undefined(found.node, inner, path, seen)
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    yield from self._undefined(attribute.g.node, opsets, path, seen)


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(
            f"subgraphs and functions are nested more than {MAX_NESTING} deep, as when a function "
            "calls itself. Inline some of them."
        )


def _abridged(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _NODES_LISTED} more" if len(labels) > _NODES_LISTED else ""
    return f"node{'s' * (len(labels) > 1)} {', '.join(labels[:_NODES_LISTED])}{more}"
