"""Scatters: threads and lanes where the indices are distinct, and else private copies."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir.arith.polynomial import constant_stride, is_affine
from ...ir.expr import Var, mentions
from ...schedule.schedule import Schedule
from ...tensor.exact_terms import ExactTerms
from ...tensor.extents import known
from ...tensor.reduction import Scatter
from ..choices import Choices
from ..estimates.node import MAX_PLANES, StageNode
from ..fusion import Group
from ..machine import WORTH_THREADS, Machine
from .loops import Nest, reorder

_RUN = 512
"""The terms for which producers are computed at a time."""
_TERMS_PER_COPIED_ELEMENT = 8


def _scatter(node: StageNode) -> Scatter:
    scatter = node.op.reduction
    assert isinstance(scatter, Scatter)
    return scatter


def _domain(node: StageNode) -> list[int]:
    return [extent * scale for extent, scale in zip(node.reduce_extents, node.spreads, strict=True)]


def _distinct_axes(node: StageNode) -> list[int]:
    """The axes of the domain that some target follows by itself, so that no two positions meet."""
    scatter, exact = _scatter(node), ExactTerms()
    over = [exact.index(axis.var) for axis in scatter.axis]
    found = []
    for at, var in enumerate(over):
        assert isinstance(var, Var)
        lines = filter(None, (constant_stride(exact.index(t), var) for t in scatter.targets))
        if any(stride and is_affine(base) and not mentions(base, *over) for stride, base in lines):
            found.append(at)
    return found


def _short_axes(node: StageNode, distinct: Sequence[int]) -> list[int]:
    """Those to write out: the last, and one like a pixel's colours, which share its indices."""
    scatter, last = _scatter(node), len(node.ranges) - 1
    extents = (known(b - a) for a, b in zip(scatter.starts, scatter.stops, strict=True))
    short = [at for at, n in enumerate(extents) if at and n is not None and n <= MAX_PLANES]
    planes = [at for at in short if at in distinct and at != last and node.is_reorderable]
    return [last] * (last in short) + planes[-1:] * (not node.ragged)


def make_private_copies(
    schedule: Schedule, node: StageNode, machine: Machine, choices: Choices
) -> None:
    """Where threads can share neither the domain nor the result."""
    domain, parts = _domain(node), machine.threads
    long = [at for at, extent in enumerate(domain) if extent >= 4 * parts]
    is_shared = len(node.whole) < node.rank or node.scan
    if not (node.is_reorderable and node.is_pure and long) or is_shared:
        return
    terms = math.prod(domain)
    pays = terms > max(WORTH_THREADS, _TERMS_PER_COPIED_ELEMENT * parts * math.prod(node.shape))
    if choices.flag(node.number, "rfactor", pays):
        outer, _ = node.stage.split(node.op.reduce_axis[long[0]], nparts=parts)
        schedule.rfactor(node.op.output(0), outer)


def lay_out_scatter(node: StageNode, group: Group, machine: Machine) -> Nest:
    """Its tiles are of the result, each with the part of the domain that goes there."""
    stage, op, domain = node.stage, node.op, _domain(node)
    over, distinct, lanes = list(op.reduce_axis), _distinct_axes(node), machine.lanes(node.itemsize)
    batch = stage.leaf_iter_vars[: stage.position(over[0], "reorder")]
    copying = [axis for axis in op.axis if axis not in set(batch)]
    tiles = list(batch)
    owned = [
        at for at, size in enumerate(group.tile) if size < node.shape[at] and at not in node.whole
    ]
    # Few terms are not worth a pass over the result, which a call in place would otherwise skip.
    for at in owned[:1] if not batch and math.prod(domain) > WORTH_THREADS else ():
        outer, copying[at] = stage.split(op.axis[at], group.tile[at])
        tiles.append(outer)
    is_wide = len(over) - 1 in distinct and domain[-1] >= lanes // 2 and node.is_pure
    short = [] if is_wide else _short_axes(node, distinct)
    *outer_axes, last = (at for at in range(len(over)) if at not in short)
    if node.is_reorderable and not is_wide and not node.ragged and set(short).isdisjoint(distinct):
        # Terms for the same element wait for each other, so few of them come in a row.
        moved = [at for at in outer_axes[1:] if at in distinct][-1:]
        outer_axes.sort(key=moved.__contains__)
    rows = [over[at] for at in outer_axes]
    columns = [over[last]]
    unrolled = [over[at] for at in short]
    if is_wide or (group.members and domain[last] > _RUN):
        outer, columns[0] = stage.split(over[last], lanes if is_wide else _RUN)
        if is_wide and rows:
            columns.insert(0, outer)
        else:
            rows.append(outer)
    reorder(stage, [*tiles, *rows, *columns, *unrolled, *copying])
    if is_wide:
        stage.vectorize(columns[-1])
    for axis in unrolled:
        stage.unroll(axis)
    if tiles and group.is_parallel:
        stage.parallel(tiles[0])
    if copying and node.shape[-1] >= lanes and node.is_pure:
        copying[-1], inner = stage.split(copying[-1], lanes)
        stage.vectorize(inner)
    if copying and not tiles and machine.is_far(math.prod(node.shape) * node.element_bytes):
        stage.parallel(copying[0])
    return Nest(stage, [*tiles, *rows], [], [])
