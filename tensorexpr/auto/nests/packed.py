"""Contractions on packed operands: where they pay, and the loops of the stages that `pack` adds.

Their register tiles, their tiles and their panels are chosen as any other contraction's are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...codegen.target import Target
from ...datatiling.contraction import LARGEST_NARROW_SIZE, NoContractionError, recognize
from ...datatiling.encodings import Encoding
from ...datatiling.layout import Layout, OperandLayout
from ...datatiling.packing import pack
from ...ir import dtypes
from ...schedule.stage import AttachType, Stage
from ...tensor.axis import IterVar
from ...tensor.compute import PlaceholderOp
from ..choices import Choices
from ..estimates.node import Packed, StageNode
from ..fusion import Granularity
from ..machine import L1_WAYS
from .loops import Nest, Place, compute_op, reorder
from .panels import transpose
from .prefetches import PACK_PREFETCH_ROWS, prefetch_panels
from .reductions import ReductionScheduler

_MAX_DOT_PRODUCTS, _MIN_DOT_PRODUCT_DEPTH = 4, 256
"""A product this narrow and this deep reads an operand that runs along K where it lies."""
_WEIGHT_PREFETCH_BYTES = 8192


def is_better_unpacked(encoding: Encoding) -> bool:
    """A matvec uses each element once. A few long dot products spare the pack's transposition."""
    contraction = encoding.contraction
    narrow, wide = "NM" if encoding.narrow_n else "MN"
    operand = contraction.lhs if encoding.narrow_n else contraction.rhs
    count = contraction.total(narrow)
    if count is None or wide not in contraction.extents:
        return False
    is_deep = (contraction.size("K") or 0) >= _MIN_DOT_PRODUCT_DEPTH
    return count <= 1 or (count <= _MAX_DOT_PRODUCTS and is_deep and operand.runs_along_k)


def choose_packing(node: StageNode, target: Target, choices: Choices) -> Packed | None:
    """It pays for a dot-product instruction, and for rows that no instruction widens as it loads.

    Other floats get as far by copying one panel at a time.
    """
    if not node.reducer or node.scan or node.depth < 2:
        return None
    try:
        encoding = Encoding(recognize(node.op.output(0)))
    except NoContractionError:
        return None
    has_dot = target.dot_instruction(*encoding.element_types) is not None
    pays = has_dot or (encoding.element_types[0] == dtypes.BFLOAT16 and not encoding.narrow_m)
    pays &= (has_dot and bool(node.weights)) or not is_better_unpacked(encoding)
    if not choices.flag(node.number, "mmt4d", pays):
        return None
    return Packed(encoding.specialize(target))


class PackedScheduler(ReductionScheduler):
    """A tile packs its panel of columns, and passes its rows over that."""

    def apply(self) -> Nest:
        packed, reducer, block = self.node.packed, self.node.reducer, self.group.block
        assert packed is not None and reducer is not None
        layout, schedule = packed.layout, self.graph.schedule
        tile = block.rows, block.columns, layout.tile[2]
        tensor = reducer.origin_op.output(0)
        given = [packed.prepacked] if packed.prepacked else []
        packed.stages = pack(schedule, tensor, layout.target.name, tile, *given)
        lhs, rhs, sums, *helpers = (schedule[each] for each in packed.stages)
        rows, columns = (rhs, lhs) if layout.transposed else (lhs, rhs)
        if reducer is not self.node.stage:
            reducer.compute_inline()
        nest = self._lay_out()
        panel, strip, steps = self._multiply(sums, nest, layout)
        is_weight = self.graph.is_weight(layout.columns.access.tensor)
        for excess in (each for each in helpers if compute_op(each).reduce_axis and not is_weight):
            panel = nest.stage, nest.at(Granularity.TILE)  # it sums whole columns
            _fill_registers(excess, compute_op(excess).reduce_axis)
            excess.compute_at(*panel)
        if is_weight:  # it stays at the root, and so is packed at build time
            prefetch_panels(self.graph, columns.op.output(0), panel, nest)
        elif not _is_input(columns):
            self._copy(columns, layout.columns, panel, steps)
        multiplied = schedule[sums.op.input_tensors[0]]
        is_converted = multiplied is not rows
        if not _is_input(rows) and (is_converted or self._reads_in_place(layout.rows)):
            rows.compute_inline()
        is_ready = _is_input(multiplied) or self.graph.is_weight(layout.rows.access.tensor)
        if not is_ready and multiplied.attach_type != AttachType.INLINE:
            # Rows are packed beside their use if one panel uses them, and otherwise beforehand.
            width = layout.result.extents[layout.grid_roles[1]]
            is_used_once = isinstance(width, int) and width <= block.columns
            self._copy(multiplied, layout.rows, strip if is_used_once else None, steps)
        return nest

    def _multiply(self, sums: Stage, nest: Nest, layout: Layout) -> tuple[Place, Place, int]:
        """Returns the places of a panel of columns and of a strip of rows, and their K1."""
        op, block = compute_op(sums), self.group.block
        *single, down, across, row, _ = op.axis
        terms = op.reduce_axis
        extents = [self.graph.estimate(axis.dom.extent) for axis in terms if axis.dom]
        depth = self._panel_depth(extents[0], dtypes.itemsize(layout.columns.dtype))
        if depth < extents[0]:
            deep, terms[0] = sums.split(terms[0], depth)
            _fill_registers(sums, [deep, *single, down, across, *terms], row)
            sums.compute_at(nest.stage, nest.at(Granularity.TILE))
            places = (sums, deep), (sums, down)
        else:
            _fill_registers(sums, terms, row)
            sums.compute_at(nest.stage, nest.at(Granularity.BLOCK))
            places = (nest.stage, nest.at(Granularity.TILE)), (nest.stage, nest.at(Granularity.ROW))
        columns, steps = sums.op.input_tensors[1], depth if len(terms) == 2 else extents[-2]
        is_streamed = math.prod(self.group.tile) <= LARGEST_NARROW_SIZE * block.columns
        step = block.columns * layout.tile[2] * dtypes.itemsize(columns.dtype)
        ahead = max(_WEIGHT_PREFETCH_BYTES // step, 1)
        if isinstance(columns.op, PlaceholderOp) and is_streamed and ahead < steps:
            sums.prefetch(columns, terms[-2], ahead)
        return *places, steps

    def _is_stored(self, operand: OperandLayout) -> bool:
        schedule, source = self.graph.schedule, operand.access.tensor
        return source in schedule and schedule[source].attach_type != AttachType.INLINE

    def _reads_in_place(self, rows: OperandLayout) -> bool:
        """A few rows are as many sequential streams, but a dot product takes adjacent terms."""
        height, depth = rows.tiles.values()
        is_adjacent = depth == 1 or rows.access.runs_along_k
        return self._is_stored(rows) and is_adjacent and height <= L1_WAYS

    def _copy(self, stage: Stage, operand: OperandLayout, place: Place | None, steps: int) -> None:
        """Follows the source's own order, so that each of its cache lines is read once."""
        op, depth = compute_op(stage), operand.tiles["K"]
        *whole, outer, k1, inner, k0 = op.axis
        if not operand.access.runs_along_k:
            reorder(stage, [k1, outer])
            if depth == 1 or not any(map(operand.is_padded, operand.tiles)):
                stage.vectorize(stage.fuse(inner, k0))
            else:  # gcc interleaves rows with a ragged end better than masks do
                stage.unroll(k0)
            ahead = max(PACK_PREFETCH_ROWS // depth, 1)
            if place and self._is_stored(operand) and ahead < steps:
                stage.prefetch(operand.access.tensor, k1, ahead)
        elif depth == 1:
            reorder(stage, [k0, inner])
            transpose(stage, k1, inner, self.group.block.lanes)
        else:
            stage.vectorize(k0)
        stage.compute_box()
        if place is not None:
            stage.compute_at(*place)
        elif self.group.is_parallel:
            sizes = dict(zip(op.axis, self.graph.shape(op.output(0)), strict=True))
            leading = stage.leaf_iter_vars[: len(whole) + 1]
            longest = max(leading, key=sizes.__getitem__)
            reorder(stage, sorted(leading, key=lambda axis: axis is not longest))
            stage.parallel(longest)


def _fill_registers(sums: Stage, loops: Sequence[IterVar], *rows: IterVar) -> None:
    """Makes the last of `loops`, which is K0, one step of the whole register tile."""
    column = compute_op(sums).axis[-1]
    sums.compute_box()
    reorder(sums, [*loops, *rows, column])
    for loop in loops[-1], *rows:
        sums.unroll(loop)
    sums.vectorize(column)


def _is_input(stage: Stage) -> bool:
    return isinstance(stage.op, PlaceholderOp)
