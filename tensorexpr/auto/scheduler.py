"""From a graph and some choices to a schedule."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..codegen.runtime.threads import thread_count
from ..codegen.target import Target, resolve_target
from ..driver import collector_paused
from ..ir.expr import Expr
from ..ir.memory import ALIGNMENT
from ..schedule.schedule import Schedule, create_schedule
from ..tensor.sizes import free_variables, given_sizes
from ..tensor.tensor import Operation
from .block_sizes import choose_block
from .blocks import JAMMED_ROWS, RegisterTile, Style
from .choices import Choices
from .estimates.footprints import Footprints, underestimated
from .estimates.graph import Graph
from .estimates.node import Packed, StageNode
from .fusion import Granularity, Group, Grouper, Unfused
from .layouts import put_channels_last
from .machine import Machine
from .nests.loops import Nest, lay_out
from .nests.packed import PackedScheduler, choose_packing
from .nests.prefetches import prefetch_inputs
from .nests.reductions import ReductionScheduler, share_reduction
from .nests.scatters import lay_out_scatter, make_private_copies
from .nests.skewing import Plan, skewed_plan
from .nests.winograd import winograd_plan


class _GroupPlan(NamedTuple):
    node: StageNode
    group: Group
    inner: dict[StageNode, Group]
    """How each member is cut in its turn."""


def auto_schedule(
    outputs: Any,
    target: str | Target = "native",
    sizes: Mapping[Any, int] | None = None,
    *,
    strict_fp: bool = False,
) -> Schedule:
    """A fast schedule for a tensor or a list of them, chosen without running anything.

    `sizes` estimates symbolic sizes, by variable or by name; the schedule is right for any.
    Every computed tensor that will be an argument of the kernel must be among `outputs`.
    With `strict_fp` it is for a build with that option, and so does without Winograd's convolution.
    """
    machine = Machine.of(resolve_target(target), thread_count(), bool(strict_fp))
    return schedule_with(outputs, machine, sizes, Choices())


@collector_paused()
def schedule_with(
    outputs: Any,
    machine: Machine,
    sizes: Mapping[Any, int] | None,
    choices: Choices,
    settled: Mapping[Operation, Packed | None] | None = None,
) -> Schedule:
    """`settled` has the contractions of which the caller says whether and how they are packed."""
    unfused: set[int] = set()
    while True:
        schedule = create_schedule(outputs)
        estimated = estimates(schedule, sizes)
        if not settled:
            put_channels_last(schedule, machine, choices)
        scheduler = _Scheduler(schedule, estimated, machine, choices, settled or {})
        if not (wrong := scheduler.run(unfused)):
            return schedule
        unfused |= wrong


def estimates(schedule: Schedule, sizes: Mapping[Any, int] | None) -> dict[Expr, int]:
    """The user's `sizes=`, by variable."""
    return dict(given_sizes(sizes, free_variables(schedule.stage_map) if sizes else []).items())


class _Scheduler:
    def __init__(
        self,
        schedule: Schedule,
        sizes: Mapping[Expr, int],
        machine: Machine,
        choices: Choices,
        settled: Mapping[Operation, Packed | None],
    ) -> None:
        self._machine, self._choices = machine, choices
        graph, count = Graph(schedule, sizes, choices), len(schedule.stages)
        for node in graph.nodes.values():
            is_open = node.op not in settled
            node.packed = (
                choose_packing(node, machine.target, choices) if is_open else settled[node.op]
            )
            if node.is_scatter:
                make_private_copies(schedule, node, machine, choices)
            elif not node.packed:
                share_reduction(schedule, node, machine, choices)
        self._graph = graph
        if len(schedule.stages) > count:  # the other choices are numbered with these stages in
            self._graph = Graph(schedule, sizes, choices)
            for stage in graph.nodes.keys() & self._graph.nodes.keys():
                self._graph.nodes[stage].packed = graph.nodes[stage].packed
        self._boxes: dict[StageNode, tuple[int, ...]] = {}
        self._varying: list[StageNode] = []

    def run(self, unfused: Collection[int]) -> set[int]:
        """Fuses no stage whose number is in `unfused`, and returns any more that belong there."""
        graph = self._graph
        for node in list(graph.nodes.values()):
            self._set_box(node, self._step_box(node) if node.scan else node.shape)
            self._absorb(node)
        for node in list(graph.nodes.values()):
            if node.packed:
                graph.inline_operands(node, node.packed.layout)
        # All is decided before the first call, since calls replace the operations in the graph.
        convolutions = {} if self._machine.strict_fp else self._plan_winograd()
        skewed, groups = self._plan_groups(convolutions, unfused)
        for stage in reversed(graph.inlined):
            stage.compute_inline()
        for plan in *convolutions.values(), *skewed:
            plan()
        for each in groups:
            if each.node.stage.origin_op in graph.schedule:  # else it made a prepacked operand
                self._apply_group(*each)
        boxes = {node: self._boxes[node] for node in self._varying}
        return underestimated(graph, boxes) if boxes else set()

    def _plan_winograd(self) -> dict[StageNode, Plan]:
        plans: dict[StageNode, Plan] = {}
        for node in list(self._graph.nodes.values()):
            if plan := winograd_plan(self._graph, node, self._machine, self._choices):
                plans[node], node.is_pinned = plan, True
                self._graph.inline_copy(node, plan.image)
        return plans

    def _plan_groups(
        self, planned: Collection[StageNode], unfused: Collection[int]
    ) -> tuple[list[Plan], list[_GroupPlan]]:
        """From consumers to producers. A recurrence that is skewed takes no members."""
        graph, skewed, groups = self._graph, [], []
        joinable = (node for node in graph.nodes.values() if node.number not in unfused)
        free = {node: Unfused.of(graph, node, self._machine) for node in joinable}
        for node in graph.nodes.values():
            free.pop(node, None)
            if node.is_fused or node in planned:
                continue
            if node.recurrence and node.recurrence.carrying is None:
                continue  # building it says why it has no order
            if node.is_weight and not node.reducer:
                continue  # a weight is made once, and its loops would take longer to build
            if plan := skewed_plan(node, self._machine, self._choices):
                skewed.append(plan)
                continue
            group = self._plan(node, free, is_outermost=True)
            for member, place in group.members.items():
                del free[member]
                self._set_box(member, place.box)
                member.is_fused = True
            inner = {each: self._plan(each, {}, is_outermost=False) for each in group.members}
            groups.append(_GroupPlan(node, group, inner))
        return skewed, groups

    def _apply_group(self, node: StageNode, group: Group, inner: dict[StageNode, Group]) -> None:
        nest = self._apply(node, group)
        self._place_cell(node)
        for member, place in group.members.items():
            member.stage.compute_at(nest.stage, nest.at(group.level))
            if place.slides:
                member.stage.store_at(nest.stage, nest.at(Granularity.TILE))
            if group.level is not Granularity.BLOCK and self._lacks_corners(member):
                member.stage.compute_box()
            own = self._apply(member, inner[member], nest if group.shares_panels else None)
            for loop in (*own.rows, *own.columns) if group.level is Granularity.BLOCK else ():
                member.stage.unroll(loop)
            self._align_rows(member, inner[member].block)
        if group.block.style is Style.ACROSS:
            self._stream_result(node, group.block)
            prefetch_inputs(self._graph, node, group, nest, self._machine, self._choices)

    def _set_box(self, node: StageNode, box: tuple[int, ...]) -> None:
        step = dict.fromkeys(node.steps[0], 1)
        if node.jammed is not None:
            step[node.jammed] = 1 if node.jammed in node.ragged else JAMMED_ROWS
        self._boxes[node] = tuple(step.get(at, n) for at, n in enumerate(box))

    def _place_cell(self, node: StageNode) -> None:
        """A whole step at a time. By default it would go as far in as its indices do."""
        host = node.scan and self._graph.nodes.get(node.scan)
        if host and host.steps[0] and math.prod(self._boxes[node]) > 1:
            node.stage.compute_at(host.stage, host.op.axis[host.steps[0][-1]])

    def _step_box(self, node: StageNode) -> tuple[int, ...]:
        """What one step of a recurrence computes of a stage."""
        boxes = [
            Footprints(self._graph, reader, reader.shape, self._boxes[reader]).box(node, [reader])
            for reader in node.readers
        ]
        if node.stage.attach_stage is node.scan or not boxes:
            return (1, *node.shape[1:]) if node.shape else ()
        return tuple(map(max, zip(*boxes, strict=True)))

    def _absorb(self, node: StageNode) -> None:
        """Joins a reduction to its epilogue, which then takes each block from the registers."""
        if not node.reducer or node.is_pinned or len(node.readers) != 1 or node.op.num_outputs > 1:
            return
        (reader,) = node.readers
        if reader.reducer or reader.shape != node.shape or reader.host is not node.scan:
            return
        if reader.is_scatter or (
            reader.recurrence and (not node.scan or reader.op.num_outputs > 1)
        ):
            return
        if node.packed and reader.most_copies < self._machine.target.registers:
            return  # its register tile cannot shrink to make room
        reads = (each for each in reader.accesses if self._graph.producer(each) is node)
        is_in_place = all(node.is_read_in_place(reader, read) for read in reads)
        if node.is_pure and reader.is_pure and is_in_place:
            if self._choices.flag(node.number, "epilogue", True):
                self._graph.absorb(reader, node)

    def _plan(
        self, node: StageNode, free: Mapping[StageNode, Unfused], is_outermost: bool
    ) -> Group:
        graph, box, machine = self._graph, self._boxes[node], self._machine
        block = choose_block(graph, node, box, machine, self._choices)
        grouper = Grouper(graph, node, box, machine, free, is_outermost)
        group = grouper.choose(block, self._choices)
        self._varying += grouper.varying_members(group)
        return group

    def _apply(self, node: StageNode, group: Group, host: Nest | None = None) -> Nest:
        graph, box, machine = self._graph, self._boxes[node], self._machine
        if node.is_scatter:
            return lay_out_scatter(node, group, machine)
        if node.reducer:
            kind = PackedScheduler if node.packed else ReductionScheduler
            return kind(graph, node, box, group, machine, self._choices, host).apply()
        return lay_out(graph, node.stage, box, group, machine)

    def _lacks_corners(self, node: StageNode) -> bool:
        """Whether it is read in a cross or the like, whose exact region takes tangled loops."""
        taps = {
            access.indices
            for reader in node.readers
            for access in reader.accesses
            if self._graph.producer(access) is node
        }
        # Only if each index follows one axis do the corners read no further than the edges.
        is_safe = all(
            not index.scattered and sum(loop < node.rank for loop in index.loops) <= 1
            for access in node.accesses
            for index in access.indices
        )
        is_safe &= not (node.scan or node.whole)
        return is_safe and len(taps) < math.prod(len({*each}) for each in zip(*taps, strict=True))

    def _align_rows(self, node: StageNode, block: RegisterTile) -> None:
        """Starts each row on a vector, so that taps beside it are shuffles of aligned loads."""
        *rows, width = self._boxes[node] or (1,)
        if (
            math.prod(rows) > 1
            and not node.recurrence
            and width > 4 * block.lanes
            and width % block.lanes
        ):
            node.stage.storage_align(node.op.axis[-2], block.lanes, 0)

    def _stream_result(self, node: StageNode, block: RegisterTile) -> None:
        """A large output is stored past the caches."""
        machine, size = self._machine, math.prod(node.shape) * node.element_bytes
        if machine.is_far(size) and node.stage.is_output and not node.recurrence:
            pays = size > 8 * machine.caches.l2 and not node.readers and not node.scan
            # Several partial lines at once outlast their buffers.
            count = node.op.num_outputs
            pays &= block.planes == 1
            pays &= count == 1 or block.columns * node.element_bytes >= count * ALIGNMENT
            # A line that takes both kinds of store costs several times as much.
            pays &= node.rank == 1 or node.shape[-1] * node.element_bytes % ALIGNMENT == 0
            if self._choices.flag(node.number, "stream", pays):
                node.stage.stream_stores()
