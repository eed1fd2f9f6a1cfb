"""Reduces across the lanes of vectors by a tree of shuffles, as the last step of an rfactor."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce
from math import prod

from ...ir.expr import Binary, Const, Expr, variables
from ...ir.memory import Buffer, Load
from ...ir.node import postorder
from ...ir.stmt import (
    Allocate,
    Block,
    For,
    Stmt,
    Store,
    block,
    map_children,
    map_own_expressions,
    transform,
    walk,
)
from ...ir.vector import Lane, VectorLoad
from ..analysis.accesses import access_of, is_pure, own_parts, walk_nested
from .shuffles import reduce_lanes

_ASSOCIATIVE = frozenset({"+", "*", "min", "max", "&", "|", "^"})
_MAX_BUFFER_BYTES = 1024
_MAX_COPIES = 256


def reduce_horizontally(body: Stmt) -> Stmt:
    """Reassociates, so a float sum may round differently."""

    def join(statement: Stmt) -> Stmt:
        return block(_join_updates(statement.body)) if isinstance(statement, Block) else statement

    return transform(transform(body, join), lambda s: map_own_expressions(s, _fold_chains))


def _join_updates(statements: tuple[Stmt, ...]) -> list[Stmt]:
    """Joins `x = x + v[0]; x = x + v[1]`, as an unrolled reduction leaves them, into one store."""
    result: list[Stmt] = []
    for statement in statements:
        last = result[-1] if result else None
        if isinstance(last, Store) and isinstance(statement, Store) and last.value.lanes == 1:
            later = _lane_update(statement)
            same = Load(last.buffer, last.indices) is Load(statement.buffer, statement.indices)
            if same and later and isinstance(last.value, Binary) and last.value.op == later[0]:
                result[-1] = replace(last, value=Binary(later[0], last.value, later[1]))
                continue
        result.append(statement)
    return result


def _lane_update(store: Store) -> tuple[str, Expr] | None:
    """The operator and the lane, if `store` combines its target with a lane of something else."""
    value, target = store.value, Load(store.buffer, store.indices)
    if not (isinstance(value, Binary) and value.op in _ASSOCIATIVE):
        return None
    for old, lane in (value.operands, value.operands[::-1]):
        if old is target and isinstance(lane, Lane) and is_pure(*store.indices):
            nodes = postorder([lane])
            read = {node.buffer for node in nodes if isinstance(node, Load | VectorLoad)}
            if store.buffer not in read and not any(node.impure for node in nodes):
                return value.op, lane
    return None


def _fold_chains(expr: Expr) -> Expr:
    nodes = postorder([expr])
    if not any(isinstance(node, Lane) for node in nodes):
        return expr
    uses = Counter(operand for node in nodes for operand in node.operands)
    chains: dict[Expr, list[Expr]] = {}  # each longest run of one operator; a shared link ends it
    for node in nodes:
        if isinstance(node, Binary) and node.op in _ASSOCIATIVE and node.lanes == 1:
            left, right = (
                chains.pop(o) if isinstance(o, Binary) and o.op == node.op and uses[o] == 1 else [o]
                for o in node.operands
            )
            left += right
            chains[node] = left
    done: dict[Expr, Expr] = {}
    for node in nodes:
        folded = None
        if isinstance(node, Binary) and node in chains:
            folded = _fold(node.op, [done[term] for term in chains[node]])
        done[node] = (
            node.with_operands([done[o] for o in node.operands]) if folded is None else folded
        )
    return done[expr]


def _fold(op: str, terms: list[Expr]) -> Expr | None:
    """The chain with each full set of a vector's lanes as a tree, if there is such a set."""

    def combine(values: list[Expr]) -> Expr:
        return reduce(lambda a, b: Binary(op, a, b), values)

    positions: dict[Expr, list[int]] = defaultdict(list)
    for term in terms:
        if isinstance(term, Lane):
            positions[term.vector].append(term.position)
    whole = {v: None for v, found in positions.items() if sorted(found) == list(range(v.lanes))}
    if not whole:
        return None
    by_width: dict[int, list[Expr]] = defaultdict(list)
    for vector in whole:
        by_width[vector.lanes].append(vector)
    rest = [term for term in terms if not (isinstance(term, Lane) and term.vector in whole)]
    return combine([*rest, *(reduce_lanes(op, combine(same)) for same in by_width.values())])


def unroll_lane_reductions(body: Stmt) -> Stmt:
    """Marks as unrolled the short loops whose reads alone keep a few vectors out of registers."""
    depth: dict[Buffer, int] = {}
    needed: dict[Buffer, dict[For, None]] = defaultdict(dict)
    vector_written: set[Buffer] = set()
    hopeless: set[Buffer] = set()
    for statement, around in walk_nested(body):
        if isinstance(statement, Allocate):
            size = statement.buffer.constant_bytes
            if size is not None and size <= _MAX_BUFFER_BYTES:
                depth[statement.buffer] = len(around)
        for item in own_parts(statement):
            if not (access := access_of(item)) or access.buffer not in depth:
                continue
            loops = [outer for outer in around[depth[access.buffer] :] if isinstance(outer, For)]
            rolled = _loops_to_unroll(access.offset, loops)
            if rolled is None or (rolled and item is statement):
                hopeless.add(access.buffer)
                continue
            needed[access.buffer] |= dict.fromkeys(rolled)
            if item is statement and any(loop.kind == "vectorized" for loop in loops):
                vector_written.add(access.buffer)
    marked = {loop for buffer in vector_written - hopeless for loop in needed[buffer]}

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
