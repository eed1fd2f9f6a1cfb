"""How many rows and vectors a stage's innermost block has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..datatiling.layout import Layout
from ..datatiling.register_tiles import MAX_ROWS, register_tile
from ..ir import dtypes
from .blocks import (
    LONGEST_WINDOW,
    MAX_VECTORS,
    RegisterTile,
    Style,
    one_step,
    outline,
    streams_weights,
)
from .choices import Choices
from .estimates.accesses import IndexedRead
from .estimates.graph import Graph
from .estimates.node import StageNode
from .machine import L1_WAY_BYTES, L1_WAYS, Machine
from .rounding import ceil_div


def choose_block(
    graph: Graph, node: StageNode, box: Sequence[int], machine: Machine, choices: Choices
) -> RegisterTile:
    if node.packed:
        return _packed_block(node, node.packed.layout, machine, choices)
    block = _sized(graph, node, one_step(node, box), machine, choices)
    if block.copies <= node.most_copies:
        return block
    if block.style is Style.ALONG:
        return replace(block, rows=1, columns=1, partials=block.lanes)
    return replace(block, rows=1, columns=block.lanes, planes=1)


def _packed_block(
    node: StageNode, layout: Layout, machine: Machine, choices: Choices
) -> RegisterTile:
    """The layout's own tile, unless the tuner has found a smaller one."""
    roles, lanes = layout.result.access.roles, machine.lanes(node.itemsize)
    row, column = (roles.index(role) if role in roles else None for role in layout.grid_roles)
    rows, columns = layout.result.tiles.values()
    rows = choices.pick(node.number, "rows", rows, range(1, rows))
    columns = choices.pick(node.number, "columns", columns, range(lanes, columns, lanes))
    return RegisterTile(Style.CONTRACTION, lanes, row, column, rows, columns)


def _sized(
    graph: Graph, node: StageNode, box: Sequence[int], machine: Machine, choices: Choices
) -> RegisterTile:
    block = outline(node, box, machine)
    if block.style is Style.SCALAR:
        return block
    height, width = (1 if axis is None else box[axis] for axis in (block.row, block.column))
    if block.style is Style.ALONG:
        return _dot_block(node, block, height, width, choices)
    across = ceil_div(width, block.lanes)
    options = [1, 2, 3, 4, 6, 8]
    column, at = block.column or 0, node.plane_axis
    is_crossing = any(
        index.step(column) and not access.walks_pixels(column, block.lanes)
        for access in node.accesses
        for index in access.indices[: access.last]
    )
    if block.style is Style.CONTRACTION:
        rows, vectors = _register_tile(node, block.row or 0, height, across, machine)
    elif block.channels > 1:
        rows, vectors, options = 1, 1, [1, 2]
    elif streams_weights(node, column):
        rows, vectors = 1, MAX_VECTORS
    elif node.depth > LONGEST_WINDOW and is_crossing:
        rows, vectors = 1, 1
    elif node.depth > LONGEST_WINDOW:
        # Whole stretches of each row, if the rows come from afar; else sums in registers.
        read_once = (access for access in node.accesses if not _is_window(node, access))
        is_far = any(machine.is_far(graph.bytes(access.tensor)) for access in read_once)
        stretch = min(ceil_div(across, machine.threads) if height == 1 else across, 64)
        rows, vectors = 1, max(stretch, 4) if is_far else 4
        options += [16, 32, 64, 128]
    elif at not in (block.row, column) and box[at] == node.planes and _planes_share(graph, node):
        rows, vectors, block = 1, 1, replace(block, planes=box[at], plane_axis=at)
    elif is_crossing:  # rows that data choose share no lines
        rows, vectors = 8 if all(access.is_affine for access in node.accesses) else 1, 1
    elif not node.has_constant_rows:
        # Tails of unknown size take a copy of the body each, so a large one compiles slowly.
        rows, vectors = 1, 4 if node.reducer else 1
    elif node.is_stencil and graph.is_long_pipeline:
        rows, vectors = 1, 1  # unrolling gains a tenth or so, for five times the code
    elif _rows_share_reads(node, block.row) or _producer_rows_share_reads(graph, node, block.row):
        rows, vectors = (8 if node.reducer else 4 if node.cost < 40 else 2), 1
    elif node.is_stencil:
        rows, vectors = 1, 2 if node.cost < 48 else 1  # a stencil's taps need registers too
    else:
        # Several vectors, so that one's operations run while another's wait for their operands.
        rows, vectors = 1, 4 if node.reducer or node.cost < 48 else 1
    vectors = choices.pick(
        node.number, "vectors", min(vectors, across), (n for n in options if n <= across)
    )
    if block.style is Style.CONTRACTION:
        rows, _ = _register_tile(node, block.row or 0, height, across, machine, vectors)
    most = height if vectors <= MAX_VECTORS else 1
    heights = (n for n in (1, 2, 3, 4, 5, 6, 7, 8, 12, 14) if n <= most and n * vectors <= 32)
    rows = choices.pick(node.number, "rows", min(rows, most), heights)
    return replace(block, rows=rows, columns=vectors * block.lanes)


def _planes_share(graph: Graph, node: StageNode) -> bool:
    """Whether its planes read the same pixels, themselves or by way of producers with planes."""
    pending, seen = [node] * (node.planes > 1), {node}
    while pending:
        reader = pending.pop()
        for access in reader.accesses:
            if reader.plane_axis not in access.loops and reader.rank - 1 in access.loops:
                return True
            producer = graph.producer(access)
            if producer and producer.planes == node.planes and producer not in seen:
                seen.add(producer)
                pending.append(producer)
    return False


def _is_window(node: StageNode, access: IndexedRead) -> bool:
    """Whether neighbouring elements read the same terms, as those of a filter do."""
    for index in access.indices:
        first, last = index.span([*[(0, 0)] * node.rank, *node.ranges])
        if any(loop < node.rank and abs(step) <= last - first for loop, step in index.steps):
            return True
    return False


def _producer_rows_share_reads(graph: Graph, node: StageNode, row: int | None) -> bool:
    """A producer that is computed for one row at a time has no rows to share its reads among."""
    return row is not None and any(
        index.step(row) == 1 and _rows_share_reads(producer, dimension)
        for access in node.accesses
        if (producer := graph.producer(access)) and producer.depth <= LONGEST_WINDOW
        for dimension, index in enumerate(access.indices)
    )


def _rows_share_reads(node: StageNode, row: int | None) -> bool:
    """Whether a few rows together load much less than apart, as those of a vertical stencil do."""
    if row is None:
        return False
    if any(
        index.step(row) == 1 and max(index.loops) >= node.rank
        for access in node.accesses
        for index in access.indices
    ):
        return True
    rows = range(4)
    moving = [access for access in node.accesses if row in access.loops]
    loads = {
        (access.tensor, *((i.offset + at * (i.step(row) == 1), i.steps) for i in access.indices))
        for access in moving
        for at in rows
    }
    is_unit = all(any(index.step(row) == 1 for index in access.indices) for access in moving)
    return is_unit and len(loads) < 0.75 * len(rows) * len(moving)


def _register_tile(
    node: StageNode,
    row: int,
    height: int,
    across: int,
    machine: Machine,
    vectors: int | None = None,
) -> tuple[int, int]:
    registers = machine.target.registers - (1 if node.cost < 4 else 2)
    values = 1 if node.reduction is None else len(node.reduction.source)
    pitches = (each.distance(row) * dtypes.itemsize(each.tensor.dtype) for each in node.terms)
    collide = any(pitch and pitch % L1_WAY_BYTES == 0 for pitch in pitches)
    return register_tile(
        registers, height, across, values, vectors, L1_WAYS if collide else MAX_ROWS
    )


def _dot_block(
    node: StageNode, block: RegisterTile, height: int, width: int, choices: Choices
) -> RegisterTile:
    """Several elements at once where they share an operand; else several vectors of one."""

    def count(question: str, axis: int | None, extent: int) -> int:
        is_shared = any(axis not in access.loops for access in node.terms)
        default = min(extent, 4) if is_shared else 1
        return choices.pick(node.number, question, default, (n for n in (1, 2, 4) if n <= extent))

    rows, columns = count("rows", block.row, height), count("columns", block.column, width)
    most = max(node.reduce_extents[block.along] // block.lanes, 1)
    default = max(n for n in (1, 2, 4) if n == 1 or (n * rows * columns <= 8 and n * 2 <= most))
    vectors = choices.pick(node.number, "vectors", default, (n for n in (1, 2, 4, 8) if n <= most))
    return replace(block, rows=rows, columns=columns, partials=vectors * block.lanes)
