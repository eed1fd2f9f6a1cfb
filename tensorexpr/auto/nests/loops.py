"""The scheduling calls that give a stage its tiles and blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ...ir import dtypes
from ...ir.expr import Const, Expr
from ...ir.memory import ALIGNMENT
from ...schedule.stage import Stage
from ...tensor.axis import IterVar
from ...tensor.compute import ComputeOp
from ..blocks import MAX_VECTORS, RegisterTile, Style
from ..estimates.graph import Graph
from ..estimates.node import StageNode
from ..fusion import Granularity, Group
from ..machine import L1_WAY_BYTES, Machine
from ..rounding import ceil_div

Place: TypeAlias = tuple[Stage, IterVar]
"""A loop to compute a stage at."""


class Nest(NamedTuple):
    """The loops of a stage that lie outside its block, in three bands."""

    stage: Stage
    tiles: list[IterVar]
    rows: list[IterVar]
    columns: list[IterVar]
    panels: IterVar | None = None
    """The loop that goes from one panel of a contraction to the next."""

    @property
    def at_panel(self) -> IterVar:
        """The loop in each iteration of which a contraction keeps to one panel."""
        is_within = self.panels is not None and any(self.panels is each for each in self.rows)
        return self.rows[0] if is_within else self.at(Granularity.TILE)

    def at(self, level: Granularity) -> IterVar:
        """The innermost loop of a level. A loop of one iteration is added if there is none."""
        bands = self.tiles, self.rows, self.columns
        loops = [loop for band in bands[: level + 1] for loop in band]
        if not loops:
            self.tiles.append(self.stage.fuse())
        return (loops or self.tiles)[-1]


def compute_op(stage: Stage) -> ComputeOp:
    assert isinstance(stage.op, ComputeOp)
    return stage.op


def reorder(stage: Stage, loops: Sequence[IterVar]) -> None:
    """Reorders only if that changes something, which keeps `to_python` short."""
    positions = [stage.position(loop, "reorder") for loop in loops]
    if positions != sorted(positions):
        stage.reorder(*loops)


def lay_out(graph: Graph, stage: Stage, box: Sequence[int], group: Group, machine: Machine) -> Nest:
    """Cuts the output axes of `stage` into tiles, and the tiles into blocks."""
    block, op, node = group.block, compute_op(stage), graph.nodes[stage]
    before, after = ([op.axis[at] for at in steps] for steps in node.steps)
    # A reader that stops at a size or a scalar makes that the extent, in place of a constant.
    keeps_constants = stage.is_output or graph.is_static
    tiles: list[IterVar] = []
    counts: list[int] = []
    panels: IterVar | None = None
    within: dict[int, IterVar] = {}
    inner: dict[int, IterVar] = {}
    for at, (axis, size) in enumerate(zip(op.axis, group.tile, strict=True)):
        if axis in {*before, *after}:
            continue
        step, rest = block.extent(at), axis
        fits = keeps_constants and _is_at_most(node.extents[at], step)
        # A tile holds one panel, however wide the result turns out to be.
        is_panel = block.style is Style.CONTRACTION and at == block.column and size <= step
        is_batch = node.shape[at] == 1 and not isinstance(node.extents[at], Const)
        is_cut = size < box[at] or (is_panel and not fits) or (is_batch and not node.is_fused)
        if is_cut:
            size = size if size < box[at] else step
            outer, rest = (axis, axis) if size == 1 else stage.split(axis, size)
            tiles.append(outer)
            panels = outer if is_panel and size < box[at] else panels
            counts.append(ceil_div(box[at], size))
            if size == 1:
                continue
        if step > 1 and size <= step and (is_cut or fits) and at != node.jammed:
            inner[at] = rest
        elif step > 1:
            within[at], inner[at] = stage.split(rest, step)
        else:
            within[at] = rest
    if node.jammed is not None:
        before.insert(-1, within.pop(node.jammed))
    rows = [loop for at, loop in within.items() if at not in (block.row, block.column)]
    rows += [within[at] for at in (block.row,) if at in within]
    columns = [within[at] for at in (block.column,) if at in within]
    if group.is_by_panels and columns:
        panels, rows, columns = columns[0], [*columns, *rows], []
    is_constant = all(isinstance(extent, Const) for extent in node.extents)
    if tiles and not is_constant:  # symbolic loops are not fused, so the longest leads
        tiles.insert(0, tiles.pop(counts.index(max(counts))))
    # A tile that is transposed on its way out is written along the result's rows.
    if after and block.column != node.rank - 1:  # the steps go along rows, a few of them at once
        rows, columns = [*rows, *columns], []
    rows += after
    reorder(stage, [*before, *tiles, *rows, *columns, *inner.values()])
    if group.is_parallel and tiles:
        count = _loops_to_share(counts, machine) if is_constant else 1
        shared = stage.fuse(*tiles[:count]) if count > 1 else tiles[0]
        panels = shared if any(panels is each for each in tiles[:count]) else panels
        tiles[:count] = [shared]
        stage.parallel(tiles[0])
    tiles[:0] = before
    if (
        len(before) == 1
        and node.recurrence
        and not (after or node.is_pinned or node.recurrence.has_cells)
    ):
        pad_strides(node, node.steps[0][0])
    if block.channels > 1:
        column, channel = sorted(inner)[-2:]
        inner[column] = stage.fuse(inner[column], inner.pop(channel))
    last = max(inner, default=None)
    if block.style is Style.ALONG or last != block.column:
        return Nest(stage, tiles, rows, columns, panels)
    for at, loop in inner.items():
        if at == last and block.style is not Style.SCALAR:
            fill_lanes(stage, loop, block)
        else:
            stage.unroll(loop)
    return Nest(stage, tiles, rows, columns, panels)


def fill_lanes(stage: Stage, loop: IterVar, block: RegisterTile) -> list[IterVar]:
    """Vectorizes the columns of a block, and returns the loops that they have become."""
    is_wide = block.columns > MAX_VECTORS * block.lanes
    loops = [*stage.split(loop, block.lanes)] if is_wide else [loop]
    stage.vectorize(loops[-1])
    return loops


def pad_strides(node: StageNode, time: int) -> None:
    """Keeps the rows and the steps of a recurrence from falling in the same sets of a cache."""
    itemsize = min(dtypes.itemsize(tensor.dtype) for tensor in node.op.outputs)
    line, page = ALIGNMENT // itemsize, L1_WAY_BYTES // itemsize
    if time < node.rank - 2 and node.shape[-1] >= 8 * line:
        node.stage.storage_align(node.op.axis[-2], 2 * line, line)
    if math.prod(node.shape[time + 1 :]) >= 8 * page:
        node.stage.storage_align(node.op.axis[time], page, page // 2)


def _is_at_most(extent: Expr, limit: int) -> bool:
    return isinstance(extent, Const) and bool(extent.value <= limit)


def _loops_to_share(counts: Sequence[int], machine: Machine) -> int:
    """The fewest outer loops whose iterations the threads can share evenly."""
    enough = (n for n in range(1, len(counts)) if machine.imbalance(math.prod(counts[:n])) < 1.04)
    return next(enough, len(counts))
