"""Accumulators: register tiles over packed panels, and vectors of partial results."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..ir.expr import Const
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.extents import known
from ..tensor.tensor import Tensor
from .accesses import IndexedRead
from .blocks import LONGEST_WINDOW, Style, padded, streams_weights
from .choices import Choices
from .fusion import Granularity, Group
from .graph import Graph
from .loops import Nest, Place, compute_op, fill_lanes, lay_out, reorder
from .machine import Machine
from .node import StageNode
from .prefetches import prefetch

_ROWS_TO_REPAY_PACKING = 24
PACK_PREFETCH_ROWS = 8
_STREAMS = 4
_FOLD = 4
"""The partial results that one step of a tree combines."""


@dataclass
class ReductionScheduler:
    """Schedules a node that reduces."""

    graph: Graph
    node: StageNode
    box: tuple[int, ...]
    group: Group
    machine: Machine
    choices: Choices
    host: Nest | None = None
    """That in whose tiles it is computed, if those take all the panels in turn."""

    def apply(self) -> Nest:
        if self.group.block.style is Style.SCALAR:
            nest = self._lay_out()
            if self.node.reducer and self.node.reducer is not self.node.stage:
                self.node.reducer.compute_at(nest.stage, nest.at(Granularity.BLOCK))
            return nest
        return self._partials() if self.group.block.style is Style.ALONG else self._accumulate()

    def _lay_out(self) -> Nest:
        return lay_out(self.graph, self.node.stage, self.box, self.group, self.machine)

    def _stage(self, tensors: Any) -> Stage:
        return self.graph.schedule[tensors[0] if isinstance(tensors, list) else tensors]

    def _partials(self) -> Nest:
        block, total, reduction = self.group.block, self.node.reducer, self.node.reduction
        assert total is not None and reduction is not None
        width = block.partials
        partials = [self._factor(total, block.along, width)]
        # Lowering folds the lanes of a plain operator by itself, but others one at a time.
        while width > _FOLD and not all(map(reduction.operator, range(len(reduction.source)))):
            width //= _FOLD
            partials.append(self._factor(total, 0, width))
        nest = self._lay_out()
        for stage in (total, *partials):
            if stage is not nest.stage:
                stage.compute_at(nest.stage, nest.at(Granularity.BLOCK))
        for partial in partials:
            op = compute_op(partial)
            unrolled = [axis for at, axis in enumerate(op.axis[:-1]) if block.extent(at) > 1]
            single = [axis for at, axis in enumerate(op.axis[:-1]) if block.extent(at) == 1]
            terms = sorted(op.reduce_axis, key=self._is_pair)
            unrolled[:0] = [terms.pop()] if terms[1:] and self._is_pair(terms[-1]) else []
            # A range may depend on a single axis, which must then stay outside it.
            reorder(partial, [*(single if unrolled else ()), *terms, *unrolled, op.axis[-1]])
            for axis in unrolled if partial is partials[0] else (*terms, *unrolled):
                partial.unroll(axis)
            partial.vectorize(op.axis[-1])
        return nest

    def _is_pair(self, term: IterVar) -> bool:
        """Whether it picks between the halves of a weight's byte, or the like."""
        is_short = term.dom is not None and known(term.dom.extent) == 2
        return is_short and bool(self.node.weights) and not self.node.ragged

    def _factor(self, total: Stage, along: int, width: int) -> Stage:
        """A new stage that keeps `width` partial results along a reduce axis of `total`."""
        _, lanes = total.split(compute_op(total).reduce_axis[along], width)
        tensor = total.origin_op.output(0)
        return self._stage(self.graph.schedule.rfactor(tensor, lanes, self.node.rank))

    def _accumulate(self) -> Nest:
        node, block = self.node, self.group.block
        assert node.reducer is not None and block.column is not None
        panels = self._panels(node.reducer) if block.channels == 1 else []
        order = list(range(node.rank))
        if block.channels == 1 and any(extent > 1 for extent in self.box[block.column + 1 :]):
            order.append(order.pop(block.column))
        sums = node.reducer
        if sums is node.stage or order != sorted(order):
            sums = self._relaid(sums, order)
        nest, op = self._lay_out(), compute_op(sums)
        axes = dict(zip(order, op.axis, strict=True))
        row = [axes[block.row]] if block.row is not None and block.rows > 1 else []
        terms = [op.reduce_axis[at] for at in self._term_order]
        single = [axes[at] for at in order if block.extent(at) == 1]
        column = sums.fuse(*op.axis[-2:]) if block.channels > 1 else axes[block.column]
        *stretch, lanes = fill_lanes(sums, column, block)
        has_panel = row and block.style is Style.CONTRACTION and not node.ragged
        extents = [node.reduce_extents[at] for at in self._term_order]
        depth = self._panel_depth(extents[0], node.itemsize) if has_panel else 0
        if 0 < depth < extents[0]:
            extents = [depth, *extents[1:]]
            # The tile's sums wait in memory while the panel is replaced.
            deep, terms[0] = sums.split(terms[0], depth)
            down, row[0] = sums.split(row[0], block.rows)
            reorder(sums, [deep, *single, down, *stretch, *terms, *row, lanes])
            sums.compute_at(nest.stage, nest.at_panel)
            place = sums, deep
        else:
            near = self._unroll_terms(sums, terms, extents, bool(stretch))
            reorder(sums, [*single, *terms, *stretch, *near, *row, lanes])
            sums.compute_at(nest.stage, nest.at(Granularity.BLOCK))
            place = (
                nest.stage,
                nest.at_panel
                if any(is_local for _, is_local in panels)
                else nest.at(Granularity.BLOCK),
            )
        for loop in row:
            sums.unroll(loop)
        host = nest if self.group.is_by_panels else self.host
        around = (host.stage, host.tiles[-2]) if host and host.tiles[1:] else None
        largest = max((self.graph.bytes(access.tensor) for access, _ in panels), default=0)
        for access, is_local in panels:
            packed = self._pack(access, sums, place if is_local else None, around, extents)
            is_far = not is_local and self.machine.is_far(2 * self.graph.bytes(access.tensor))
            is_new = is_far or access.tensor in node.weights  # a call reads each weight anew
            if (
                is_new
                and block.style is Style.CONTRACTION
                and self.graph.bytes(access.tensor) == largest
            ):
                self._prefetch_panels(packed, place, nest)
        if block.style is Style.CONTRACTION and not panels:
            self._prefetch_operands(sums, terms)
        return nest

    @cached_property
    def _term_order(self) -> list[int]:
        """Of the reduce axes. Weights can be packed in any, so it follows the other operand."""
        node, order = self.node, list(range(len(self.node.ranges)))
        others = [each for each in node.terms if not self.graph.is_weight(each.tensor)]
        if (
            len(others) == len(node.terms)
            or node.ragged
            or not node.is_orderless
            or self.machine.strict_fp
        ):
            return order

        def dimension(term: int) -> int:
            indices = (each for access in others for each in enumerate(access.indices))
            return max((at for at, index in indices if index.step(node.rank + term)), default=-1)

        return sorted(order, key=lambda term: (node.reduce_extents[term] > 1, dimension(term)))

    def _relaid(self, stage: Stage, order: Sequence[int]) -> Stage:
        """A stage that takes over the computation, with its dimensions in this order."""
        reorder(stage, [compute_op(stage).axis[at] for at in order])
        outputs = list(stage.origin_op.outputs)
        cache = self.graph.schedule.cache_write(outputs if outputs[1:] else outputs[0], "local")
        if stage is not self.node.stage:
            stage.compute_inline()
        return self._stage(cache)

    def _unroll_terms(
        self, sums: Stage, terms: list[IterVar], extents: Sequence[int], is_stretch: bool
    ) -> list[IterVar]:
        """Unrolls the innermost terms. Returns those that go inside a loop over vectors."""
        node, block = self.node, self.group.block
        if not terms or node.ragged:
            return []
        vectors = block.rows * block.columns * block.channels // block.lanes
        room = node.most_copies // block.copies
        constant = [all(isinstance(end, Const) for end in axis.bounds or ()) for axis in terms]
        if node.depth <= LONGEST_WINDOW and all(constant) and not is_stretch:
            sizes = [math.prod(extents[at:]) for at in range(len(terms))]
            most = sum(size <= room for size in sizes)
            fitting = min(sum(size * vectors * node.cost <= 700 for size in sizes), most)
            if block.style is Style.CONTRACTION and node.weights:
                fitting = 0  # gcc would keep the pixels that taps share, and spill the sums
            count = self.choices.pick(node.number, "unrolled", fitting, range(most + 1))
            for axis in terms[len(terms) - count :]:
                sums.unroll(axis)
            return []
        factors = [n for n in (1, 2, 4, 8) if n <= room]
        factor = self.choices.pick(
            node.number, "unroll", 4 if is_stretch and room >= 4 else 1, factors
        )
        if factor == 1:
            return []
        terms[-1], near = sums.split(terms[-1], factor)
        sums.unroll(near)
        return [near]

    def _panels(self, reducer: Stage) -> list[tuple[IndexedRead, bool]]:
        """The operands to copy into the order in which they are read, and whether tile by tile."""
        node, column = self.node, self.group.block.column
        assert column is not None
        accesses = self.graph.own_accesses(compute_op(reducer))
        reads = Counter(access.tensor for access in accesses)
        is_dense = all(access.stride(column) <= 1 for access in node.terms)
        found: dict[Tensor, tuple[IndexedRead, bool]] = {}
        for access in accesses:
            moving = [index for index in access.indices if index.step(column)]
            is_unit = [index.steps for index in moving] == [((column, 1),)] and access.is_affine
            if not (is_unit and node.is_term(access)) or self.group.block.row in access.loops:
                continue
            is_shared = self.host is not None or self.group.is_by_panels
            reusing = node.shape if is_shared else self.group.tile
            rows = math.prod(n for at, n in enumerate(reusing) if at not in access.loops)
            is_narrow = self.graph.shape(access.tensor)[-1] <= self.group.block.columns
            size, is_local = self.graph.bytes(access.tensor), reads[access.tensor] == 1
            # Rows of a far operand evict one another, so each register tile fetches it anew.
            is_refetched = self.machine.is_far(size) and rows > 2 * self.group.block.rows
            is_reused = rows >= _ROWS_TO_REPAY_PACKING or is_refetched
            pays = is_reused and not (is_narrow or size <= self.machine.caches.l1)
            can_pack = is_local or not (node.host or self._is_fused(access.tensor))
            if is_shared:
                is_local &= bool(node.host) or self._is_fused(access.tensor)
            if self.graph.is_weight(access.tensor) and reads[access.tensor] == 1:
                found[access.tensor] = access, False
            elif self.group.block.style is not Style.CONTRACTION:
                continue
            elif can_pack and self.choices.flag(node.number, "pack", pays or not is_dense):
                found[access.tensor] = access, is_local
        return list(found.values())

    def _is_fused(self, tensor: Tensor) -> bool:
        """Whether it, or what it is inlined from, exists only a part at a time."""
        graph = self.graph
        stage = graph.schedule[tensor]
        if (node := graph.nodes.get(stage)) is not None:
            return node.is_fused
        return stage in graph.inlined and any(map(self._is_fused, stage.op.input_tensors))

    def _panel_depth(self, extent: int, itemsize: int) -> int:
        """How much of `extent`, the first reduce axis's, a panel covers and stays in cache."""
        node = self.node
        size = node.depth * self.group.block.columns * itemsize
        pieces = -(-size // (self.machine.caches.l2 // 2))
        is_reused = math.prod(self.group.tile) > self.group.block.rows * self.group.block.columns
        default = extent if pieces == 1 or not is_reused else -(-extent // (2 * pieces))
        options = (n for n in (128, 256, 512, 1024, extent) if n <= extent)
        return self.choices.pick(node.number, "depth", default, options)

    def _pack(
        self,
        access: IndexedRead,
        reader: Stage,
        place: Place | None,
        around: Place | None,
        extents: Sequence[int],
    ) -> Tensor:
        """Packs one panel at `place`, or else all at `around`, or else all at the root.

        `extents` are what one panel covers of the reduce axes.
        """
        schedule, block = self.graph.schedule, self.group.block
        tensor = schedule.cache_read(access.tensor, "packed", [reader.origin_op.output(0)])
        copy = schedule[tensor]
        axes = list(compute_op(copy).axis)
        at = next(at for at, index in enumerate(access.indices) if index.step(block.column or 0))
        lanes = axes.pop(at)
        is_transposed, is_weight = at < len(axes), self.graph.is_weight(access.tensor)
        if is_weight:  # in the order in which the sums go through it
            order = {self.node.rank + term: place for place, term in enumerate(self._term_order)}
            indices = [index for dimension, index in enumerate(access.indices) if dimension != at]
            depths = [
                max((order.get(loop, -1) for loop in each.loops), default=-1) for each in indices
            ]
            axes = [
                axis for _, axis in sorted(zip(depths, axes, strict=True), key=lambda pair: pair[0])
            ]
        if place is None:
            # Memory is at its fastest for a few streams, and with no prefetch.
            streams = (
                _STREAMS if streams_weights(self.node, block.column or 0) and block.rows == 1 else 1
            )
            panel, lanes = copy.split(lanes, padded(block.columns // streams, block.lanes))
            axes.insert(0, panel)
        if place is None or is_transposed:
            reorder(copy, [*axes, lanes])
            packed = schedule.cache_write(tensor, "local")
            copy.compute_inline()
            copy = schedule[packed]
        if is_weight:
            if self.machine.is_far(self.graph.bytes(access.tensor)):
                copy.parallel(compute_op(copy).axis[0])
            return copy.op.output(0)
        *outer, lanes = compute_op(copy).axis
        if place is not None:
            copy.compute_at(*place)
        elif around is not None:
            copy.compute_at(*around)
            copy.compute_box()
        elif self.group.is_parallel:
            copy.parallel(outer[0])
        if is_transposed:
            self._transpose(copy, outer[-1], lanes)
        else:
            copy.vectorize(lanes)
            if place is not None and self._has_far_rows(access, extents):
                copy.prefetch(access.tensor, outer[-1], PACK_PREFETCH_ROWS)
        return copy.op.output(0)

    def _prefetch_panels(self, packed: Tensor, place: Place, nest: Nest) -> None:
        """While it works on one panel, or on the part of one that `place` covers, the next."""
        stage, loop = (nest.stage, nest.panels) if place[0] is nest.stage else place
        prefetch(self.graph, stage, [packed], [] if loop is None else [loop], 1)

    def _has_far_rows(self, access: IndexedRead, extents: Sequence[int]) -> bool:
        """Whether a panel takes a piece of each of many rows of a large operand."""
        counts = [*[1] * self.node.rank, *extents]
        steps = (step for index in access.indices[-2:-1] for step in index.steps)
        rows = max((counts[loop] for loop, step in steps if abs(step) >= 1), default=1)
        return (
            self.machine.is_far(self.graph.bytes(access.tensor)) and rows > 2 * PACK_PREFETCH_ROWS
        )

    def _transpose(self, copy: Stage, along: IterVar, lanes: IterVar) -> None:
        """Takes a few rows of the source at a time, and reads each from end to end."""
        across, lanes = copy.split(lanes, min(self.group.block.lanes, 8))
        reorder(copy, [across, along])
        copy.vectorize(lanes)

    def _prefetch_operands(self, sums: Stage, terms: Sequence[IterVar]) -> None:
        """An unpacked operand is read in short pieces, which hardware does not foresee."""
        block = self.group.block
        far = dict.fromkeys(
            access.tensor
            for access in self.node.terms
            if block.column in access.loops and self.machine.is_far(self.graph.bytes(access.tensor))
        )
        if far:
            ahead = self.choices.pick(self.node.number, "ahead", 16, (0, 4, 8, 32, 64))
            prefetch(self.graph, sums, far, terms, ahead)
