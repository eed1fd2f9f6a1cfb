"""The innermost block of a stage: which loop fills the lanes, and which shares its registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..ir.expr import Const
from .estimates.accesses import IndexedRead
from .estimates.costs import CALL_COST
from .estimates.node import StageNode
from .machine import Machine
from .rounding import round_up

LONGEST_WINDOW = 64
"""A reduction of more terms than this is a loop, not a stencil."""
MAX_VECTORS = 8
"""A wider block is a loop over vectors."""
_ROWS_TO_REPAY_TRANSPOSING = 12
_LONGEST_PERIOD = 4
JAMMED_ROWS = 4
_CHAINS = 6
"""The rows of a recurrence along rows that run side by side, each waiting for its last result."""


class Style(Enum):
    SCALAR = auto()
    ACROSS = auto()
    """Lanes hold neighbouring elements of the result."""
    CONTRACTION = auto()
    """As ACROSS, where rows share one operand and columns another."""
    ALONG = auto()
    """Lanes hold partial results of one element."""


@dataclass(frozen=True)
class RegisterTile:
    """`rows` by `columns` elements, on the axes `row` and `column`."""

    style: Style
    lanes: int = 1
    row: int | None = None
    column: int | None = None
    rows: int = 1
    columns: int = 1
    along: int = 0
    """For ALONG, the position among the reduce axes of the one in the lanes."""
    partials: int = 1
    channels: int = 1
    """The extent of a short last axis that is fused into the columns, such as that of RGB."""
    planes: int = 1
    """That of the short `plane_axis`, which is written out so that its elements share work."""
    plane_axis: int = 0

    @property
    def copies(self) -> int:
        """How many times it writes out its stage's body."""
        if self.style is Style.ALONG:
            return self.rows * self.columns * self.partials // self.lanes
        vectors = self.columns // self.lanes
        return self.planes * self.rows * self.channels * (vectors if vectors <= MAX_VECTORS else 1)

    def extent(self, axis: int) -> int:
        if axis == self.plane_axis and self.planes > 1:
            return self.planes
        if self.channels > 1 and self.column == axis - 1:
            return self.channels
        return self.rows if axis == self.row else self.columns if axis == self.column else 1


def one_step(node: StageNode, box: Sequence[int]) -> tuple[int, ...]:
    """Of a recurrence, the part of `box` that can be computed in any order."""
    ordered = [axis for steps in node.steps for axis in steps]
    return tuple(1 if axis in ordered else extent for axis, extent in enumerate(box))


def outline(node: StageNode, box: Sequence[int], machine: Machine) -> RegisterTile:
    """The style and the axes of the block for a stage that computes `box` at a time."""
    lanes = machine.lanes(node.itemsize)
    box = one_step(node, box)
    axes = [axis for axis, extent in enumerate(box) if extent > 1]
    if (
        not node.is_pure
        or node.is_scatter
        or node.jammed in node.ragged
        or any(loop >= node.rank for loop in node.ragged)
    ):
        return RegisterTile(Style.SCALAR)
    if axes and max(node.steps[1], default=-1) > axes[-1]:
        return RegisterTile(Style.SCALAR, column=axes[-1], columns=min(_CHAINS, box[axes[-1]]))
    if node.jammed is not None:
        if not (node.reducer and node.is_reorderable and node.reduce_extents[-1] >= lanes):
            return RegisterTile(Style.SCALAR, column=node.jammed, columns=JAMMED_ROWS)
        return RegisterTile(Style.ALONG, lanes, None, node.jammed, along=len(node.ranges) - 1)
    extents = [*box, *node.reduce_extents]
    loops = [axis for axis in axes[-1:] if axis not in node.ragged]
    # Each lane of a loaded range is tested by itself, which only much arithmetic repays.
    if node.is_reorderable and not (node.has_loaded_range and node.cost < CALL_COST):
        loops += [loop for loop in range(node.rank, len(extents)) if extents[loop] >= lanes // 2]
    best = min(loops, key=lambda loop: _lane_cost(node, loop, extents[loop], lanes), default=None)
    pairs = [(r, c) for r in axes for c in axes if _is_contraction(node, box, r, c)]
    if pairs:
        row, column = max(pairs, key=lambda pair: _efficiency(node, box, lanes, *pair))
        # Columns that fill a quarter of a vector do no better than as many dot products.
        are_few = 4 * box[column] <= lanes and best is not None and best >= node.rank
        if box[column] >= min(lanes // 2, 4) and not are_few:
            return RegisterTile(Style.CONTRACTION, lanes, row, column)
    if axes and box[axes[-1]] >= lanes and streams_weights(node, axes[-1]):
        return RegisterTile(Style.ACROSS, lanes, None, axes[-1])
    if _has_channels(node, box, lanes):
        above = axes[-3] if len(axes) > 2 else None
        return RegisterTile(Style.ACROSS, lanes, above, axes[-2], channels=box[-1])
    if best is None:
        return RegisterTile(Style.SCALAR)
    free = [None, None, *(axis for axis in axes if axis not in node.ragged)]
    if best >= node.rank:
        return RegisterTile(Style.ALONG, lanes, free[-2], free[-1], along=best - node.rank)
    if period := _resampling_period(node, best):
        return RegisterTile(Style.SCALAR, 1, free[-2], best, columns=period)
    crossing = _crossing_axis(node, axes, best)
    return RegisterTile(Style.ACROSS, lanes, free[-2] if crossing is None else crossing, best)


def streams_weights(node: StageNode, column: int) -> bool:
    """Whether each column of a long sum has weights of its own, as in a matvec."""
    moving = [access for access in node.terms if column in access.loops]
    is_long = node.depth > LONGEST_WINDOW and not node.ragged
    return is_long and bool(moving) and all(each.tensor in node.weights for each in moving)


def _resampling_period(node: StageNode, column: int) -> int | None:
    """After how many columns a light stage's reads repeat, if vectors would load them by the lane.

    With one period unrolled each read has a constant stride, which the C compiler vectorizes.
    """
    if node.reducer or node.cost >= CALL_COST:
        return None
    steps = {abs(each.indices[-1].step(column)) for each in node.accesses if each.indices} - {0}
    is_clamped = node.is_conditional and not node.has_constant_rows
    if 1 / _LONGEST_PERIOD <= min(steps, default=1) < 1 and (math.inf in steps or is_clamped):
        return round(1 / min(steps))
    return 1 if is_clamped and 1 < min(steps, default=1) <= _LONGEST_PERIOD else None


def _has_channels(node: StageNode, box: Sequence[int], lanes: int) -> bool:
    """Whether the last axis is too short for vectors, but is dense along with the one before."""
    if node.depth > LONGEST_WINDOW or node.ragged or node.rank < 2 or node.recurrence:
        return False
    pixel, extent = node.rank - 2, node.extents[-1]
    if not (isinstance(extent, Const) and 1 < extent.value == box[-1] < lanes <= box[-2]):
        return False
    if box[-1] > node.most_copies:
        return False

    def is_dense(access: IndexedRead) -> bool:
        """A vector's reads lie together, so that shuffles can put them in their lanes."""
        if access.stride(pixel) == 1:
            return pixel + 1 not in access.loops
        return access.stride(pixel) == 0 or access.walks_pixels(pixel, lanes)

    moving = (each for each in node.accesses if not each.loops.isdisjoint((pixel, pixel + 1)))
    return all(access.is_affine and is_dense(access) for access in moving)


def _lane_cost(node: StageNode, loop: int, extent: int, lanes: int) -> float:
    """Of one iteration, with `loop` in the lanes."""
    strides = (access.distance(loop) for access in node.accesses)
    per_vector = node.cost + sum(min(stride, lanes) * 2 for stride in strides if stride > 1)
    folding = 12 / node.depth if loop >= node.rank else 0
    return per_vector * round_up(extent, lanes) / lanes / extent + folding


def _crossing_axis(node: StageNode, axes: Sequence[int], column: int) -> int | None:
    """The axis along which a read is dense, if the lanes cut across its rows."""
    crossed = [access for access in node.accesses if access.stride(column) == math.inf]
    dense = (axis for access in crossed for axis in axes if access.stride(axis) == 1)
    return None if node.reducer else next(dense, None)


def _is_contraction(node: StageNode, box: Sequence[int], row: int, column: int) -> bool:
    if node.has_loaded_range or node.depth < 2 or row == column:
        return False
    terms = node.terms
    vectors = [access for access in terms if column in access.loops]
    if any(row in access.loops for access in vectors) or not vectors:
        return False
    if not any(row in access.loops for access in terms):
        return False
    moving = frozenset().union(*(access.loops for access in vectors))
    sharing = math.prod(extent for axis, extent in enumerate(box) if axis not in moving)
    is_dense = all(
        access.stride(column) == 1 or access.tensor in node.weights for access in vectors
    )
    return is_dense or sharing >= _ROWS_TO_REPAY_TRANSPOSING


def _efficiency(node: StageNode, box: Sequence[int], lanes: int, row: int, column: int) -> float:
    """Roughly, the share of the arithmetic peak that a register tile on these axes reaches."""
    share = box[column] / round_up(box[column], lanes) * min(box[row] * box[column] / lanes / 10, 1)
    if any(row in each.loops for each in node.terms if each.tensor in node.weights):
        share *= 0.9  # weights cost nothing to pack as columns, and are then read as one stream
    if column != node.rank - 1:  # the tile is transposed on its way out
        share *= node.depth / (node.depth + 4 * lanes)
    for access in node.accesses:
        for index in access.indices:
            others = (abs(step) for loop, step in index.steps if loop != column)
            is_own = index.step(column) == 1 and min(others, default=math.inf) >= box[column]
            if index.step(column) and not is_own:  # it cannot be packed
                share *= 0.8 / min(max(abs(index.step(column)), 1), lanes)
    return share + row * 1e-6  # of equals, the rows that lie closest
