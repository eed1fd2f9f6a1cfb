"""Keeps from isl the axes whose pieces a schedule has fused, split and fused again many times.

Its numbers grow so long over such nested divisions that its count of steps does not bound its time.
"""

from __future__ import annotations

from collections import defaultdict

from ...ir.arith.polynomial import normalize
from ...ir.expr import Binary
from ...ir.node import postorder
from ...schedule.axis_tree import AxisTree, ancestors
from ...schedule.relations import Fuse
from ...tensor.axis import IterVar
from ..sets.space import Space

_MAX_SHUFFLES = 2


def hide_shuffled_digits(space: Space, tree: AxisTree) -> None:
    """They are then as opaque as the digits of a fuse over symbolic sizes."""
    counts: dict[IterVar, int] = defaultdict(int)
    pieces: set[IterVar] = set()
    for relation in tree.relations:
        is_fuse = isinstance(relation, Fuse)
        count = max((counts[a] + (is_fuse and a in pieces) for a in relation.parents), default=0)
        counts.update(dict.fromkeys(relation.children, count))
        pieces.update(() if is_fuse else relation.children)
    tangled = [axis for axis in tree.values if counts[axis] > _MAX_SHUFFLES]
    if not tangled:
        return
    roots = ancestors(tangled, tree.relations).difference(tree.made_by)
    for node in postorder(normalize(tree.value(root)) for root in roots):
        if isinstance(node, Binary) and node.op in ("//", "%"):
            space.hide(node)
