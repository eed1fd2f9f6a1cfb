"""The stages that keep their loops once cheap ones are inlined, with their reads and costs."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import add

from ...datatiling.layout import Layout
from ...ir import dtypes
from ...ir.arith.narrowing import narrowed
from ...ir.arith.polynomial import is_affine
from ...ir.expr import Expr, ExternCall, Select, lift
from ...ir.node import postorder
from ...schedule.placement import Placement
from ...schedule.schedule import Schedule, inferred_ranges
from ...schedule.stage import AttachType, Stage
from ...schedule.weights import can_be_carried, constant_bytes, size_of
from ...tensor.compute import ComputeOp
from ...tensor.exact_terms import ExactTerms
from ...tensor.extents import known
from ...tensor.reduction import Scatter
from ...tensor.sizes import free_variables
from ...tensor.tensor import Tensor, tensors_read
from ..choices import Choices
from .accesses import UNKNOWN_SIZE, Index, IndexedRead, IndexReader, Span, corners, own_index
from .commutativity import is_reorderable
from .costs import is_condition, operation_cost, operations, widest_bytes
from .dependences import summarize_dependences
from .epilogues import epilogues_of, reads_of
from .inlining import STORING_COST, Uses, can_inline, inline, pays_to_inline
from .node import LONGEST_AXIS, MAX_PLANES, StageNode, plausible

_MANY_STENCILS = 8
_UNPACKING_GROWTH, _SMALL_WEIGHT_BYTES = 1.5, 1 << 15
"""A stage that outgrows its constants so much is read faster from them, unless it is small."""
_SCALAR_COST = 4
"""Of an operation on one element, over that of its lane in a vector."""


class Graph:
    """The nodes of a schedule, consumers first."""

    def __init__(self, schedule: Schedule, sizes: Mapping[Expr, int], choices: Choices) -> None:
        self.schedule, self._sizes = schedule, sizes
        self._stages = {stage.origin_op: stage for stage in schedule.stages}
        self._weights = _weights(schedule)
        self._fixed = IndexReader((), sizes)
        self.nodes: dict[Stage, StageNode] = {}
        self._shapes: dict[Tensor, tuple[int, ...]] = {}
        self.inlined: list[Stage] = []
        self._inferred, dependences = inferred_ranges(schedule), summarize_dependences(schedule)
        uses: dict[Stage, Uses] = defaultdict(Counter)
        places = Placement(schedule, set()).places
        epilogues = epilogues_of(schedule)
        pinned = {stage for stage in schedule.stages if stage.is_output}
        for number, stage in reversed(list(enumerate(schedule.stages))):
            is_vast = stage.origin_op in self._inferred.vast  # it is computed where it is read
            if not isinstance(stage.op, ComputeOp) or (is_vast and not stage.op.is_plain):
                pinned.update(schedule.producers(stage))
                continue
            node = self._node(number, stage, stage.op)
            node.is_pinned = stage in pinned or stage.attach_type != AttachType.ROOT
            node.scan = place.stage if (place := places[stage]) else None
            if found := dependences.get(stage.op):
                node.recurrence, node.whole = found, frozenset(range(node.rank)) - found.free
            node.is_weight = stage in self._weights
            if is_vast or (
                can_inline(node, uses[stage])
                and all(reader.is_weight >= node.is_weight for reader, _ in uses[stage])
                and choices.flag(
                    number, "inline", pays_to_inline(node, list(uses[stage]), stage in epilogues)
                )
            ):
                self.inlined.append(stage)
                reads = inline(node, uses[stage])
            else:
                self.nodes[stage] = node
                node.readers = {reader: None for reader, _ in uses[stage]}
                reads = [(node, access, 1) for access in node.accesses]
            for reader, access, copies in reads:
                # Equal accesses are one read only if they are affine.
                counts, key = uses[schedule[access.tensor]], (reader, access)
                counts[key] = (max if access.is_affine else add)(counts[key], copies)
        self._gather_accesses(uses)

    def _gather_accesses(self, uses: Mapping[Stage, Uses]) -> None:
        """Gives each node the reads that it has after inlining, in the order of their stages."""
        schedule = self.schedule
        for node in self.nodes.values():
            node.accesses = []
        for stage in set(uses) - set(self.inlined):
            for reader, access in uses[stage]:
                reader.accesses.append(access)
        order = {stage: number for number, stage in enumerate(schedule.stages)}
        for node in self.nodes.values():
            node.accesses.sort(key=lambda access: order[schedule[access.tensor]])
            node.weights = frozenset(filter(self.is_weight, node.op.input_tensors))

    def producer(self, access: IndexedRead) -> StageNode | None:
        return self.nodes.get(self._stages[access.tensor.op])

    def is_weight(self, tensor: Tensor) -> bool:
        return self._stages.get(tensor.op) in self._weights

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        if tensor not in self._shapes:
            self._shapes[tensor] = tuple(map(self.estimate, self.extents(tensor)))
        return self._shapes[tensor]

    def extents(self, tensor: Tensor) -> tuple[Expr, ...]:
        if not tensor.is_shapeless:
            return tensor.shape
        lengths = (stop - start for start, stop in self._inferred.of(self.schedule.key(tensor)))
        return tuple(
            each if (n := known(each)) is None else lift(min(n, LONGEST_AXIS)) for each in lengths
        )

    def estimate(self, extent: Expr) -> int:
        """A number of iterations that stands for `extent`."""
        return plausible(self._fixed(extent).offset)

    @cached_property
    def is_static(self) -> bool:
        """Whether no size or scalar argument can make a stage's region smaller than its shape."""
        return not any(
            dtypes.is_integer(var.dtype) for var in free_variables(self.schedule.stage_map)
        )

    @cached_property
    def is_long_pipeline(self) -> bool:
        """Whether it has so many stencils that the time to build them counts."""
        return sum(node.is_stencil for node in self.nodes.values()) > _MANY_STENCILS

    def bytes(self, tensor: Tensor) -> int:
        return math.prod(self.shape(tensor)) * dtypes.itemsize(tensor.dtype)

    def own_accesses(self, op: ComputeOp) -> list[IndexedRead]:
        """The reads as the body has them, with nothing inlined."""
        read = self._reader(op)
        return [
            IndexedRead(tensor, tuple(map(read, each.indices))) for tensor, each in reads_of(op)
        ]

    def absorb(self, epilogue: StageNode, reduction: StageNode) -> None:
        """Makes one node of a reduction and of its only reader, which has the same axes."""
        others = [each for each in epilogue.accesses if self.producer(each) is not reduction]
        epilogue.accesses = [*reduction.accesses, *others]
        epilogue.corners, epilogue.terms = corners(epilogue.accesses), reduction.terms
        epilogue.depth, epilogue.has_loaded_range = reduction.depth, reduction.has_loaded_range
        epilogue.is_conditional |= reduction.is_conditional
        epilogue.cost = reduction.cost + epilogue.cost / reduction.depth
        epilogue.size += reduction.size
        epilogue.itemsize, epilogue.packed = reduction.itemsize, reduction.packed
        epilogue.weights = reduction.weights
        epilogue.ranges, epilogue.ragged = reduction.ranges, reduction.ragged
        epilogue.reducer, epilogue.is_reorderable = reduction.stage, reduction.is_reorderable
        for access in reduction.accesses:
            if producer := self.producer(access):
                producer.readers.pop(reduction, None)
                producer.readers[epilogue] = None
        del self.nodes[reduction.stage]

    def inline_operands(self, node: StageNode, layout: Layout) -> None:
        """A pack reads each element once, so it can as well compute those that come from inputs."""
        for operand in layout.lhs, layout.rhs:
            producer = self._inlinable_into(node, operand.access.tensor)
            if producer and not (producer.is_weight or any(map(self.producer, producer.accesses))):
                self.inlined.append(self.nodes.pop(producer.stage).stage)

    def inline_copy(self, node: StageNode, tensor: Tensor) -> None:
        """Inlines a padded copy or the like, which only `node` reads, and whose rows are dense."""
        if producer := self._inlinable_into(node, tensor):
            is_dense = all(each.stride(producer.rank - 1) <= 1 for each in producer.accesses)
            if is_dense and producer.cost <= STORING_COST:
                self.inlined.append(self.nodes.pop(producer.stage).stage)

    def _inlinable_into(self, node: StageNode, tensor: Tensor) -> StageNode | None:
        """The node of `tensor`, if it can be inlined and has no other reader."""
        producer = self.nodes.get(self.schedule[tensor])
        if producer and list(producer.readers) == [node] and can_inline(producer, Counter()):
            return producer
        return None

    def _reader(self, op: ComputeOp) -> IndexReader:
        return IndexReader([axis.var for axis in (*op.axis, *op.reduce_axis)], self._sizes)

    def _loaded_length(
        self, accesses: Sequence[IndexedRead], outer: Sequence[Span], start: Index
    ) -> int:
        """Of the loop inside `outer`. Ranges with loaded starts share out what they index."""
        lengths = [
            extent
            for access in accesses
            for index, extent in zip(access.indices, self.shape(access.tensor), strict=True)
            if index.step(len(outer)) == 1
        ]
        ranges = math.prod(outer[loop][1] - outer[loop][0] + 1 for loop in start.scattered)
        return plausible(min(lengths) / ranges) if lengths else UNKNOWN_SIZE

    def _node(self, number: int, stage: Stage, op: ComputeOp) -> StageNode:
        shape, read, reduction = self.shape(op.output(0)), self._reader(op), op.reduction
        spans: list[Span] = [(0, extent - 1) for extent in shape]
        ragged: frozenset[int] = frozenset()
        accesses, is_loaded = self.own_accesses(op), False
        bounds = () if reduction is None else zip(reduction.starts, reduction.stops, strict=True)
        for ends in bounds:
            start, stop = map(read, ends)
            ragged |= start.loops | stop.loops
            if start.scattered or stop.scattered:
                is_loaded = True
                spans.append((0, self._loaded_length(accesses, spans, start) - 1))
            else:
                first = start.span(spans)[0]
                spans.append((first, max(first, stop.span(spans)[1] - 1)))
        values, nodes = operations(op.body), postorder(op.body)
        node = StageNode(
            number=number,
            stage=stage,
            shape=shape,
            extents=self.extents(op.output(0)),
            ranges=spans[len(shape) :],
            accesses=accesses,
            cost=sum(map(operation_cost, values)),
            size=len(nodes),
            itemsize=widest_bytes(narrowed(op.body) if reduction is None else op.body),
            is_pure=not any(isinstance(each, ExternCall) for each in nodes),
            ragged=ragged,
            has_loaded_range=is_loaded,
            reducer=None if reduction is None else stage,
            is_reorderable=reduction is not None and is_reorderable(reduction),
            testing_stages=any(tensors_read([n.condition]) for n in nodes if isinstance(n, Select)),
            is_conditional=bool(ragged) or any(map(is_condition, nodes)),
        )
        if isinstance(reduction, Scatter):
            targets = [
                read(t) if is_affine(ExactTerms().index(t)) else None for t in reduction.targets
            ]
            _as_gather(node, targets)
        return node


def _weights(schedule: Schedule) -> set[Stage]:
    """What is best made at build time: all that can be, unless it unpacks its constants."""
    return {
        stage
        for stage, made_from in constant_bytes(schedule).items()
        if can_be_carried(stage, made_from)
        and size_of(stage.op.output(0)) <= max(_UNPACKING_GROWTH * made_from, _SMALL_WEIGHT_BYTES)
    }


def _as_gather(node: StageNode, targets: Sequence[Index | None]) -> None:
    """Describes a scatter by the terms of one element, along the axes whose targets tell those."""
    loops = [own_index(loop) for loop in range(node.rank + len(node.ranges))]
    spreads, whole = [1] * len(node.ranges), set(range(node.rank))
    for axis, target in enumerate(targets):
        match target:
            case Index(_, ((loop, step),), scattered) if not scattered and step > 0:
                if loop == len(loops) - 1 and node.shape[axis] <= MAX_PLANES:
                    continue  # the points of one pixel share their work
                whole.remove(axis)
                if (at := loop - node.rank) >= 0 and spreads[at] == 1:
                    count, extent = max(round(1 / step), 1), node.reduce_extents[at]
                    loops[loop] = Index(-target.offset / step, ((axis, 1 / step), (loop, 1)))
                    node.ranges[at] = (0, min(count, extent) - 1)
                    spreads[at] = max(extent // count, 1)
    node.accesses = [access.through(loops) for access in node.accesses]
    node.reducer, node.is_conditional = None, True
    node.whole, node.spreads = frozenset(whole), spreads
    node.cost = (node.cost + 2) * _SCALAR_COST / math.prod(node.shape[axis] for axis in whole)
