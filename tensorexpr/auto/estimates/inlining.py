"""Which stages are computed again at each read, and what that does to their readers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from ...ir.expr import Const
from .accesses import IndexedRead
from .node import MAX_NODES, StageNode

_GATHER_COST = 12
STORING_COST = 8
"""An element is computed again wherever that takes fewer operations than this."""
_LARGEST_BODY = 2000
_MAX_READS = 128
_MAX_TESTING_STAGES = 6
"""In one body. A value that is both tested and guarded by the test is computed once for each."""

Uses: TypeAlias = Counter[tuple[StageNode, IndexedRead]]
"""The reads of a stage, each with the number of copies of its body that inlining would make."""


def can_inline(node: StageNode, uses: Uses) -> bool:
    if node.is_pinned or node.reducer or not (node.op.is_plain and node.is_pure):
        return False
    copies = uses.total()
    return copies * len(node.accesses) <= _MAX_READS and all(
        reader.cost + len(uses) * node.cost <= _LARGEST_BODY
        and reader.size + copies * node.size <= MAX_NODES
        and not (node.testing_stages and reader.testing_stages >= _MAX_TESTING_STAGES)
        for reader, _ in uses
    )


def pays_to_inline(
    node: StageNode, uses: Sequence[tuple[StageNode, IndexedRead]], is_epilogue: bool
) -> bool:
    if is_epilogue:  # it is stored in place of its sums, unless its reader can be
        return len(uses) == 1 and not uses[0][0].reducer and node.is_read_in_place(*uses[0])
    is_padded = node.is_conditional and not node.op.output(0).is_shapeless
    if is_padded and any(reader.is_term(use) for reader, use in uses):
        if not all(isinstance(extent, Const) for extent in node.extents[1:]):
            return False  # each tap of each edge would test its own borders, in minutes of gcc
    reads = 0.0
    for reader, use in uses:  # planes are written out side by side, and share what they can
        sharing = 1 if reader.plane_axis in use.loops else reader.planes
        reads += math.prod(reader.shape) * reader.depth / sharing
    repeats = reads / math.prod(node.shape) - 1
    strides = [access.stride(node.rank - 1) for access in node.accesses]
    gathers = strides.count(math.inf)
    if gathers and node.rank > 1 and any(reader.recurrence for reader, _ in uses):
        return False  # only a stage of its own has the rows to transpose in registers
    # Even a copy is worth storing if it gathers, or scatters, what is read many times over.
    cost = node.cost + gathers * _GATHER_COST - (max(strides, default=0) <= 1)
    is_upsampled = any(
        0 < use.stride(reader.rank - 1) < 1 and not reader.ranges for reader, use in uses
    )
    # Neighbouring lanes would compute the same element, and shuffle each operand for it.
    return repeats * cost * (2 if is_upsampled else 1) <= STORING_COST


def inline(node: StageNode, uses: Uses) -> list[tuple[StageNode, IndexedRead, int]]:
    """Adds its costs to its readers'. Returns the reads that each takes over, with their copies."""
    for reader in {reader for reader, _ in uses}:
        reader.testing_stages += node.testing_stages
        reader.is_conditional |= node.is_conditional
    reads = []
    for (reader, use), copies in uses.items():
        reader.cost += node.cost - 1
        reader.size += copies * node.size
        reader.itemsize = max(reader.itemsize, node.itemsize)
        reads += [(reader, each.through(use.indices), copies) for each in node.accesses]
    return reads
