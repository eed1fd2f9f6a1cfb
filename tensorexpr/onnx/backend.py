"""ONNX's standard backend interface: `prepare(model).run(inputs)`.

A model is imported and built at its first run with each set of shapes. Where an input's data decide
a shape, as the second input of a Reshape does, that is done for each of its values.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codegen.runtime.kernel import Kernel
from ..ir.errors import ArgumentError, ArgumentTypeError
from .graph import Importer
from .inputs import fed_inputs, typed_placeholder
from .model import Model, by_name, named_stages
from .node import DataDependenceError
from .package import onnx
from .source import Source
from .values import Array, Value, constant_value, from_storage, to_storage, type_name, type_of

from onnx.backend.base import Backend, BackendRep, namedtupledict  # isort: skip

_MAX_KERNELS = 32


class Specialized(NamedTuple):
    """A model at the shapes of one call."""

    model: Model
    results: list[Value]

    def arguments(self, feeds: Mapping[str, Any]) -> list[Array]:
        arrays = dict(_arrays(feeds))
        return [to_storage(arrays[name]) for name in self.model.inputs]

    def unflattened(self, arrays: Sequence[Array]) -> list[Any]:
        """The graph's outputs, from those of the kernel."""
        supply = iter(arrays)

        def filled(value: Value) -> Any:
            if isinstance(value, list):
                return list(map(filled, value))
            return None if value is None else from_storage(next(supply), type_of(value))

        return list(map(filled, self.results))


class PreparedModel(BackendRep):
    def __init__(self, model: Any, **options: Any) -> None:
        self._source, self._options = Source.of(model), options
        Importer(self._source)  # refuses unsupported operators now
        self._deciding: set[str] = set()
        self._kernels: OrderedDict[Hashable, tuple[Specialized, Kernel | None]] = OrderedDict()

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, or a dict. Outputs go by position or by name."""
        feeds = self.feeds(inputs)
        if self._key(feeds) not in self._kernels:
            special = self.specialized(feeds)
            kernel = special.model.build(**self._options) if special.model.outputs else None
            self._kernels[self._key(feeds)] = special, kernel
            if len(self._kernels) > _MAX_KERNELS:
                self._kernels.popitem(last=False)
        special, kernel = self._kernels[self._key(feeds)]
        arrays = kernel.apply(*special.arguments(feeds)) if kernel else ()
        results = special.unflattened(arrays if isinstance(arrays, tuple) else [arrays])
        names = [output.name for output in self._source.proto.graph.output]
        return namedtupledict("Outputs", names)(*results)

    def feeds(self, inputs: Any) -> dict[str, Any]:
        """By name: an array, a list for a sequence, or None for an empty optional."""
        graph = self._source.proto.graph
        required = [info.name for info in fed_inputs(graph)]
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(required):
                raise ArgumentError(
                    f"the model was given {len(given)} inputs. Pass one for each of {required}."
                )
            inputs = dict(zip(required, given, strict=True))
        types = {info.name: info.type for info in graph.input}
        if not {*required} <= {*inputs} <= {*types}:
            raise ArgumentError(f"the model was given {list(inputs)}. Pass {required}.")
        return {name: self._fed(name, value, types[name]) for name, value in inputs.items()}

    def specialized(self, feeds: Mapping[str, Any]) -> Specialized:
        while True:
            importer = Importer(self._source)
            inputs = {name: self._declared(name, value) for name, value in feeds.items()}
            tensors = by_name(inputs)
            try:
                results = importer.outputs(inputs)
                break
            except DataDependenceError as error:
                names = {name for name, tensor in tensors.items() if tensor in {*error.inputs}}
                if not names:
                    raise
                self._deciding |= names
        placeholders = {name: t for name, t in tensors.items() if name not in self._deciding}
        outputs = by_name({f"output{at}": value for at, value in enumerate(results)})
        return Specialized(Model(placeholders, named_stages(outputs), {}, importer), results)

    def _fed(self, name: str, value: Any, declared: onnx.TypeProto) -> Any:
        if declared.HasField("optional_type"):
            inner = declared.optional_type.elem_type
            return None if value is None else self._fed(name, value, inner)
        if declared.HasField("sequence_type"):
            return [self._fed(name, item, declared.sequence_type.elem_type) for item in value]
        element = type_name(declared.tensor_type.elem_type)
        is_proto = isinstance(value, onnx.TensorProto)
        array = self._source.array(value) if is_proto else np.asarray(value)
        if array.dtype.name != element:
            raise ArgumentTypeError(
                f"input {name!r} must have dtype {element}, but the array has dtype "
                f"{array.dtype.name}. Use astype to make it {element}."
            )
        return array

    def _declared(self, name: str, value: Any) -> Value:
        if isinstance(value, list):
            return [self._declared(f"{name}.{at}", item) for at, item in enumerate(value)]
        if value is None:
            return None
        if name in self._deciding:
            return constant_value(value.copy(), name)
        return typed_placeholder(value.shape, value.dtype.name, name)

    def _key(self, feeds: Mapping[str, Any]) -> Hashable:
        return frozenset(feeds), frozenset(
            (name, array.shape, array.tobytes() if name in self._deciding else None)
            for name, array in _arrays(feeds)
        )


def _arrays(feeds: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, value in feeds.items():
        if isinstance(value, list):
            yield from _arrays({f"{name}.{at}": item for at, item in enumerate(value)})
        elif value is not None:
            yield name, value


class TensorExprBackend(Backend):
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
        """`model` is a ModelProto or a path. The options are those of `tx.build`."""
        if not cls.supports_device(device):
            raise ArgumentError(f"there is no device {device!r}. Use 'CPU'.")
        return PreparedModel(model, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """One node on arrays, in the newest opset or in `opset_version`."""
        helper, names = onnx.helper, [name for name in node.input if name]
        if len(inputs) != len(names):
            raise ArgumentError(f"the node was given {len(inputs)} inputs. Pass {names}.")
        feeds = dict(zip(names, map(np.asarray, inputs), strict=True))
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset: Any = options.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", infos, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.prepare(model, device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = TensorExprBackend.is_compatible
prepare = TensorExprBackend.prepare
run_model = TensorExprBackend.run_model
run_node = TensorExprBackend.run_node
supports_device = TensorExprBackend.supports_device
