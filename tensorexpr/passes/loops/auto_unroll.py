"""Unrolls, unasked, the short loops that alone keep a few vectors out of registers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from math import prod

from ...ir.expr import Const, Expr, variables
from ...ir.memory import Buffer
from ...ir.stmt import (
    Allocate,
    For,
    Stmt,
    map_children,
    walk,
)
from ..analysis.accesses import access_of, is_pure, own_parts, small_vector_buffers, walk_nested

_MAX_COPIES = 256


def unroll_lane_reads(body: Stmt) -> Stmt:
    """Marks as unrolled the loops that read a small buffer of vectors element by element."""
    small = small_vector_buffers(body)
    depths: dict[Buffer, int] = {}
    needed: dict[Buffer, dict[For, None]] = defaultdict(dict)
    hopeless: set[Buffer] = set()
    for statement, around in walk_nested(body, small):
        if isinstance(statement, Allocate):
            depths[statement.buffer] = len(around)
        for item in own_parts(statement, small):
            if not (access := access_of(item)) or access.buffer not in small:
                continue
            loops = [outer for outer in around[depths[access.buffer] :] if isinstance(outer, For)]
            rolled = _loops_to_unroll(access.offset, loops)
            if rolled is None or (rolled and item is statement):
                hopeless.add(access.buffer)
            else:
                needed[access.buffer] |= dict.fromkeys(rolled)
    marked = {loop for buffer in small - hopeless for loop in needed[buffer]}

    def mark(statement: Stmt) -> Stmt:
        if isinstance(statement, For) and statement in marked:
            statement = replace(statement, kind="unrolled", width=_short_width(statement))
        return map_children(statement, mark)

    return mark(body) if marked else body


def _loops_to_unroll(offset: Expr, loops: list[For]) -> list[For] | None:
    """Those of `loops` that keep `offset` from being constant, if unrolling them all is cheap."""
    used = set(variables(offset))
    if not is_pure(offset) or not used <= {loop.var for loop in loops}:
        return None
    rolled = [loop for loop in loops if loop.var in used and loop.width is None]
    if not rolled:
        return rolled
    nest = [*loops[: loops.index(rolled[0])], *walk(rolled[0])]
    copies = prod(
        _short_width(loop) if loop in rolled or loop.kind == "unrolled" else 1
        for loop in nest
        if isinstance(loop, For)
    )
    inner = [loop for loop in walk(rolled[0]) if isinstance(loop, For) and loop.width is None]
    return rolled if copies <= _MAX_COPIES and inner == rolled else None


def _short_width(loop: For) -> int:
    """The width that `loop` has or could have if unrolled; too large if there is none."""
    match loop:
        case For(width=int(width)):
            return width
        case For(_, Const(start), Const(stop), kind="serial") if start >= 0:
            return int(stop)
    return _MAX_COPIES + 1
