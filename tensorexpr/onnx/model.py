"""An imported model: its tensors by name, and the way to a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..auto import auto_schedule
from ..codegen.runtime.kernel import Kernel
from ..driver import build, collector_paused
from ..ir.errors import ModelError
from ..ir.expr import Var, variables
from ..profiling.profile import Profile, StageProfile, require_profile
from ..tensor.rewiring import own_stages
from ..tensor.tensor import Tensor
from .graph import Importer, check_size
from .inputs import declared_inputs
from .source import Source
from .values import Value, tensors_in

_USUAL_LENGTH = 128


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

    @collector_paused()
    def build(self, **options: Any) -> Kernel:
        """A kernel of the inputs and then the outputs. It takes the options of `tx.build`."""
        outputs, target = list(self.outputs.values()), options.get("target", "native")
        strict_fp = options.get("strict_fp", False)
        schedule = auto_schedule(outputs, target, self._estimates(), strict_fp=strict_fp)
        return build(schedule, [*self.inputs.values(), *outputs], **options)

    def _estimates(self) -> dict[Var, int]:
        """A batch of pictures or of sequences is often just one, which the threads must share."""
        estimates = dict.fromkeys(self.sizes.values(), _USUAL_LENGTH)
        for tensor in self.inputs.values():
            first, *others = tensor.shape or [None]
            if isinstance(first, Var) and (others[1:] or variables(*others)):
                estimates[first] = 1
        inner = variables(*(n for tensor in self.inputs.values() for n in tensor.shape[1:]))
        return estimates | dict.fromkeys(inner, _USUAL_LENGTH)

    def layer_times(self, profile: Profile) -> dict[tuple[str, str], float]:
        """The seconds of a profiled call by the names and operators of nodes, in the graph's order.

        Nodes that share their loops count together, and are known by those that reduce.
        """
        require_profile(profile, "layer_times")
        layers = {op.name: layer for op, layer in self._origins.items()}

        def layer_of(name: str) -> tuple[str, str]:
            stem = name
            while stem not in layers and "." in stem:  # a schedule adds suffixes such as ".local"
                stem = stem.rpartition(".")[0]
            return layers.get(stem, (name, ""))

        groups: dict[int, list[StageProfile]] = defaultdict(list)
        for stage in profile.values():
            groups[stage.root].append(stage)
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for stages in groups.values():
            reducing = [each for each in stages if getattr(each.ops[-1], "reduce_axis", None)]
            nodes = dict.fromkeys(layer_of(each.name) for each in reducing or stages[-1:])
            names, operators = map(" + ".join, zip(*nodes, strict=True))
            seconds[names, operators] += sum(each.seconds or 0 for each in stages)
        return dict(seconds)

    def __repr__(self) -> str:
        def listed(tensors: dict[str, Tensor]) -> str:
            return ", ".join(f"{name}: {t.dtype}{list(t.shape)}" for name, t in tensors.items())

        return f"<Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


@collector_paused()
def import_model(source: Source, sizes: Mapping[str, int] | None) -> Model:
    importer, graph = Importer(source), source.proto.graph
    inputs, open_sizes = declared_inputs(graph, sizes)
    placeholders = by_name(inputs)
    for name, tensor in placeholders.items():
        check_size(repr(name), tensor)
    names = [output.name for output in graph.output]
    outputs = by_name(dict(zip(names, importer.outputs(inputs), strict=True)))
    return Model(placeholders, named_stages(outputs), open_sizes, importer)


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


def named_stages(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each output as a stage of its own, which takes its name."""
    stages = dict(zip(outputs, own_stages(outputs.values()), strict=True))
    for name, tensor in stages.items():
        tensor.op.name = str(name)
    return stages
