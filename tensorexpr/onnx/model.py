"""An imported model: its tensors by name, and the way to a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import ops
from ..auto import auto_schedule
from ..codegen.runtime.kernel import Kernel
from ..driver import build, collector_paused
from ..ir.errors import ModelError
from ..ir.expr import Var
from ..profiling.kernel import Profile
from ..tensor.compute import PlaceholderOp
from ..tensor.tensor import Tensor
from .graph import Importer, check_size
from .inputs import declared_inputs
from .source import Source
from .values import Value, tensors_in


class Model:
    """Its tensors are ordinary ones: add stages to them, or schedule them by hand."""

    def __init__(
        self,
        inputs: dict[str, Tensor],
        outputs: dict[str, Tensor],
        sizes: dict[str, Var],
        importer: Importer,
    ) -> None:
        self.inputs, self.outputs, self.sizes = inputs, outputs, sizes
        self._origins = importer.origins

    def build(self, **options: Any) -> Kernel:
        """A kernel of the inputs and then the outputs. It takes the options of `tx.build`."""
        outputs = list(self.outputs.values())
        schedule = auto_schedule(
            outputs, options.get("target", "native"), strict_fp=options.get("strict_fp", False)
        )
        return build(schedule, [*self.inputs.values(), *outputs], **options)

    def layer_times(self, profile: Profile) -> dict[tuple[str, str], float]:
        """The seconds of a profiled call by each node's name and operator, in the graph's order."""
        layers = {op.name: layer for op, layer in self._origins.items()}
        seconds: dict[tuple[str, str], float] = {}
        for stage in profile.values():
            name = stage.name
            while name not in layers and "." in name:  # a schedule adds suffixes such as ".local"
                name = name.rpartition(".")[0]
            layer = layers.get(name, (stage.name, ""))
            seconds[layer] = seconds.get(layer, 0) + (stage.seconds or 0)
        return seconds

    def __repr__(self) -> str:
        def listed(tensors: dict[str, Tensor]) -> str:
            return ", ".join(f"{name}: {t.dtype}{list(t.shape)}" for name, t in tensors.items())

        return f"<Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


@collector_paused()
def import_model(source: Source, sizes: Mapping[str, int] | None) -> Model:
    importer, graph = Importer(source), source.proto.graph
    inputs, variables = declared_inputs(graph, sizes)
    placeholders = by_name(inputs)
    for name, tensor in placeholders.items():
        check_size(repr(name), tensor)
    names = [output.name for output in graph.output]
    outputs = by_name(dict(zip(names, importer.outputs(inputs), strict=True)))
    return Model(placeholders, own_stages(outputs), variables, importer)


def by_name(values: Mapping[str, Value]) -> dict[str, Tensor]:
    """The tensors of a sequence are numbered, as in "y.0". An empty optional has none."""
    tensors: dict[str, Tensor] = {}
    for name, value in values.items():
        for at, tensor in enumerate(tensors_in(value)):
            key = f"{name}.{at}" if isinstance(value, list) else name
            if key in tensors:
                raise ModelError(f"two tensors would be named {key!r}. Rename one of them.")
            tensors[key] = tensor
    return tensors


def own_stages(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each output as a stage of its name, which is no input, constant or other output."""
    stages: dict[str, Tensor] = {}
    for name, tensor in outputs.items():
        is_shared = tensor.op.num_outputs > 1 or any(tensor is each for each in stages.values())
        is_given = isinstance(tensor.op, PlaceholderOp)
        stages[name] = ops.identity(tensor) if is_shared or is_given else tensor
        stages[name].op.name = str(name)
    return stages
