"""Converts the nodes of a graph in order, and those of its subgraphs and functions."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..ir import dtypes
from ..ir.errors import Error, LimitError, ModelError
from ..ir.limits import MAX_BUFFER_BYTES
from ..schedule.schedule import upstream
from ..tensor.compute import PlaceholderOp
from ..tensor.constant import check_constant_size
from ..tensor.extents import known
from ..tensor.tensor import Operation, Tensor
from .definitions import Definitions, Opsets, Standard, check_nesting, label_of, opsets_of
from .folding import Folder
from .node import Node, Subgraph
from .ordering import in_order
from .package import onnx
from .signatures import check_node, with_coded_types
from .source import Source
from .values import Value, constant_value, tensors_in

MAX_NODES = 100_000
"""Counting each call of a function and each trip of a loop that is unrolled."""

_Attributes = Mapping[str, onnx.AttributeProto]
_Kind = onnx.AttributeProto


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Value]
    opsets: Opsets
    arguments: _Attributes = field(default_factory=dict)
    """In a function, the attributes of its call."""
    path: tuple[str, ...] = ()
    """The nodes that it is inside of."""

    def read(self, name: str) -> Value:
        if name and name not in self.values:
            raise ModelError(
                f"nothing before it defines the value {name!r}. The model is damaged, or its "
                "nodes form a cycle: export it again."
            )
        return self.values[name] if name else None


class Importer:
    def __init__(self, source: Source) -> None:
        self._source, self._folder = source, Folder()
        self._definitions = Definitions(source.proto)
        self._opsets = opsets_of(source.proto.opset_import)
        self._definitions.check_supported(source.proto.graph.node, self._opsets)
        self._count = 0
        self._producers: dict[Tensor, Node] = {}
        self.origins: dict[Operation, tuple[str, str]] = {}
        """The name and the operator of the main graph's node from which each stage comes."""

    def outputs(self, inputs: Mapping[str, Value]) -> list[Value]:
        return self._graph(self._source.proto.graph, _Scope(ChainMap(), self._opsets), inputs)

    def _graph(
        self, graph: onnx.GraphProto, outer: _Scope, inputs: Mapping[str, Value]
    ) -> list[Value]:
        arrays = {each.name: self._source.array(each) for each in graph.initializer}
        arrays |= {s.values.name: self._source.dense_array(s) for s in graph.sparse_initializer}
        values: dict[str, Value] = {name: constant_value(a, name) for name, a in arrays.items()}
        scope = replace(outer, values=outer.values.new_child({**values, **inputs}))
        return self._body(graph.node, [output.name for output in graph.output], scope)

    def _subgraph(self, graph: onnx.GraphProto, outer: _Scope, inputs: Sequence[Value]) -> Any:
        names = [each.name for each in graph.input]
        if len(inputs) != len(names):
            raise ModelError(
                f"its subgraph has {len(names)} inputs, but is given {len(inputs)}. "
                "Export the model again."
            )
        self._count_node()  # an empty body may be run any number of times
        return self._graph(graph, outer, dict(zip(names, inputs, strict=True)))

    def _body(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope
    ) -> list[Value]:
        check_nesting(len(scope.path))
        for node in in_order(nodes, scope.values):
            try:
                results = self._node(node, scope)
                if not scope.path:
                    self._name_stages(node, results)
            except Error as error:
                error.args = (f"node {label_of(node)!r} ({node.op_type}): {error}",)
                raise
            scope.values.update(zip(node.output, results, strict=False))
        for name in outputs:
            if name not in scope.values:
                raise ModelError(f"no node computes the output {name!r}. Export the model again.")
        return [scope.values[name] for name in outputs]

    def _count_node(self) -> None:
        self._count += 1
        if self._count > MAX_NODES:
            raise LimitError(
                f"the model has over {MAX_NODES:,} nodes with its functions and loops written "
                "out. Cut it into parts."
            )

    def _node(self, proto: onnx.NodeProto, scope: _Scope) -> Sequence[Value]:
        self._count_node()
        inputs = [scope.read(name) for name in proto.input]
        attributes = _resolved(proto.attribute, scope.arguments)
        inner = replace(scope, path=(*scope.path, label_of(proto)))
        definition = self._definitions.find(proto, scope.opsets)
        assert definition is not None
        if not isinstance(definition, Standard):
            defaults = {each.name: each for each in definition.attribute_proto}
            return self._call(definition, proto, inputs, defaults | attributes, inner)

        schema = definition.schema
        check_node(schema, inputs, proto.output, attributes)
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
        complete = {name: each for name, each in defaults.items() if each.type} | attributes
        if (converter := definition.converter) is not None:
            decoded = {name: self._decoded(each, inner) for name, each in complete.items()}
            node = Node(
                schema,
                definition.opset,
                inputs,
                proto.output,
                decoded,
                self._folder,
                self._producers,
            )
            if (result := converter(node)) is not NotImplemented:
                results = result if type(result) is tuple else (result,)
                if isinstance(result, Tensor):
                    self._producers.setdefault(result, node)
                return with_coded_types(schema, inputs, self._checked(results, proto))
        call = onnx.helper.make_node(proto.op_type, proto.input, proto.output, domain=proto.domain)
        for name, attribute in complete.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        function = definition.function(call, inputs)
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        self._definitions.check_supported(function.node, opsets)
        return self._call(function, proto, inputs, complete, inner)

    def _call(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Value],
        attributes: _Attributes,
        caller: _Scope,
    ) -> list[Value]:
        values: dict[str, Value] = dict.fromkeys(function.input)
        values.update(zip(function.input, inputs, strict=False))
        opsets = {**caller.opsets, **opsets_of(function.opset_import)}
        scope = _Scope(ChainMap(values), opsets, attributes, caller.path)
        self._body(function.node, (), scope)
        wanted = zip(function.output, call.output, strict=False)
        return [scope.read(name) if given else None for name, given in wanted]

    def _decoded(self, attribute: onnx.AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case _Kind.STRING:
                return attribute.s.decode(errors="replace")
            case _Kind.STRINGS:
                return [each.decode(errors="replace") for each in attribute.strings]
            case _Kind.TENSOR:
                return self._source.array(attribute.t)
            case _Kind.SPARSE_TENSOR:
                return self._source.dense_array(attribute.sparse_tensor)
            case _Kind.GRAPH:
                return Subgraph(attribute.g, partial(self._subgraph, attribute.g, scope))
        return onnx.helper.get_attribute_value(attribute)

    def _checked(self, results: Sequence[Value], node: onnx.NodeProto) -> Sequence[Value]:
        if any(node.output[len(results) :]):
            raise ModelError(
                f"it has {len(node.output)} outputs, but only {len(results)} can be computed. "
                "Export the model without the others."
            )
        results = results[: len(node.output)]
        for name, value in zip(node.output, results, strict=False):
            for tensor in tensors_in(value):
                size = check_size(repr(name), tensor)
                if not self._folder.inputs_of(tensor):
                    check_constant_size(repr(name), size)
        return results

    def _name_stages(self, node: onnx.NodeProto, results: Sequence[Value]) -> None:
        """Nothing else has seen these operations yet, so they can still take the node's name."""
        label = label_of(node)
        last = [tensor.op for tensor in tensors_in(list(results))]
        for op in upstream(last, self.origins):
            self.origins[op] = label, node.op_type
            if not isinstance(op, PlaceholderOp):
                op.name = label if last == [op] else f"{label}.{op.name}"


def check_size(name: str, tensor: Tensor) -> int:
    """Its bytes when each symbolic extent is 1."""
    extents = (1 if (n := known(extent)) is None else n for extent in tensor.shape)
    size = math.prod(extents) * dtypes.itemsize(tensor.dtype)
    if size > MAX_BUFFER_BYTES:
        raise LimitError(
            f"tensor {name} {list(tensor.shape)} would take {size:,} bytes; the limit is "
            f"{MAX_BUFFER_BYTES:,}. Make it smaller."
        )
    return size


def _resolved(
    attributes: Iterable[onnx.AttributeProto], arguments: _Attributes
) -> dict[str, onnx.AttributeProto]:
    """In a function, an attribute may stand for one of the call's, which may be absent."""
    return {
        each.name: arguments[each.ref_attr_name] if each.ref_attr_name else each
        for each in attributes
        if not each.ref_attr_name or each.ref_attr_name in arguments
    }
