"""Prefetches that are spread through the loop that does the work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from ..bounds.sets.analyzer import Analyzer
from ..ir.arith.polynomial import (
    ceil_div,
    constant_stride,
    normalize,
    simplify_node,
    split_constant,
)
from ..ir.exact import exact_constant
from ..ir.expr import Const, Expr, Var, index, maximum, mentions
from ..ir.memory import Buffer, Load, line_length, linearize, product
from ..ir.node import rewrite
from ..ir.stmt import (
    Block,
    For,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    block,
    children,
    statements_of,
    transform,
)
from ..passes.analysis.accesses import is_pure, own_nodes, own_parts, walk_nested
from ..passes.scalar.simplify import simplify


def add_prefetches(body: Stmt, buffer: Buffer, var: Var, offset: Expr) -> Stmt:
    """Has the busiest statement that touches `buffer` ask for what it will need `offset` later.

    Prefetches that are issued in one burst fill the queue of misses, and stall like loads.
    """
    body = simplify(body, Analyzer())
    workers = _workers(body, {var: normalize(var + offset)})
    loops = dict(walk_nested(body, {buffer}))
    prefetches = {
        worker: [
            each
            for ahead in _prefetches(worker, buffer, var, later)
            for each in _spread(ahead, loops.get(worker, ()), body.defined)
        ]
        for worker, later in workers
    }
    work = {worker: len(own_nodes(worker)) for worker, found in prefetches.items() if found}
    most = max(work.values(), default=0)

    def insert(statement: Stmt) -> Stmt:
        if not isinstance(statement, Block):
            is_chosen = isinstance(statement, Store) and work.get(statement) == most
            return block([*prefetches[statement], statement]) if is_chosen else statement
        names = (each for each in statement.body if isinstance(each, Let))
        ahead = [
            prefetch for name in names if work.get(name) == most for prefetch in prefetches[name]
        ]
        return block([*statement.body, *ahead])

    return transform(body, insert)


def _workers(body: Stmt, later: dict[Expr, Expr]) -> Iterator[tuple[Stmt, dict[Expr, Expr]]]:
    """Each with the later values of the names in scope: another piece of a loop may have others."""
    later = dict(later)
    for statement in statements_of(body):
        if isinstance(statement, Let) and is_pure(statement.value):
            later[statement.var] = rewrite(statement.value, simplify_node, later)
        if isinstance(statement, Store | Let):
            yield statement, later
        for child in [statement] if isinstance(statement, Block) else children(statement):
            yield from _workers(child, later)


def _prefetches(worker: Stmt, buffer: Buffer, var: Var, later: dict[Expr, Expr]) -> list[Prefetch]:
    """Of the taps of a stencil, only the one furthest ahead meets new memory."""
    leading: dict[Expr, tuple[list[int], tuple[Expr, ...]]] = {}
    for access in own_parts(worker):
        if not (isinstance(access, Load | Store) and access.buffer is buffer):
            continue
        indices = tuple(rewrite(position, simplify_node, later) for position in access.indices)
        moving = [mentions(position, var) for position in indices]
        if any(moving) and is_pure(*indices):
            moving[-1] = True
            bases, offsets = zip(*map(split_constant, indices), strict=True)
            row = (base if m else at for base, m, at in zip(bases, moving, indices, strict=True))
            key = Load(buffer, tuple(row))
            if key not in leading or list(offsets) > leading[key][0]:
                leading[key] = list(offsets), indices
    return [Prefetch(buffer, indices) for _, indices in leading.values()]


def _spread(ahead: Prefetch, around: Sequence[For | If], local: Set[object]) -> list[Prefetch]:
    """Where loops pass over one block of memory several times, all of them share its prefetches.

    Memory then delivers it at an even pace, and not all during the first pass.
    """
    loops = [each for each in around if isinstance(each, For)]
    serial = [loop for loop in loops if loop.kind == "serial"]
    offset = ahead.buffer.offset(ahead.indices)
    starts: dict[Expr, Expr] = {loop.var: index(0) for loop in loops}
    first = rewrite(offset, simplify_node, starts)
    size = _dense_size(offset, loops)
    is_regular = all(
        loop.start is index(0) and local.isdisjoint(loop.stop.symbols) for loop in serial
    )
    if size is None or not is_regular or not local.isdisjoint(first.symbols):
        return [ahead]
    counts = [loop.stop for loop in serial]
    sweep = product([loop.stop for loop in serial if loop.var in offset.symbols])
    if sweep is product(counts) or sweep is index(1) or not isinstance(sweep, Const):
        return [ahead]
    step = ceil_div(index(size), normalize(maximum(product(counts), 1)))
    position = first + linearize([loop.var for loop in serial], counts) * step
    line, zeros = line_length(ahead.buffer.dtype), (index(0),) * (len(ahead.indices) - 1)
    longest = step.value if isinstance(step, Const) else 1
    return [
        Prefetch(ahead.buffer, (*zeros, normalize(position + at))) for at in range(0, longest, line)
    ]


def _dense_size(offset: Expr, loops: Sequence[For]) -> int | None:
    """How many elements the loops take `offset` through, if they leave no gap."""
    steps = []
    for loop in (each for each in loops if each.var in offset.symbols):
        linear, count = constant_stride(offset, loop.var), loop.width or exact_constant(loop.stop)
        if linear is None or not count:
            return None
        steps.append((linear[0], count))
    size = 1
    for stride, count in sorted(steps):
        if stride != size:
            return None
        size *= count
    return size
