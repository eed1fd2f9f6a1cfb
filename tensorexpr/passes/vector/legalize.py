"""Cuts vectorized loops to the machine's width, and settles loops of nested kinds.

gcc compiles a vector type wider than the machine's very badly, so no value may need one.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir import dtypes
from ...ir.arith.polynomial import ceil_div, constant_stride, normalize
from ...ir.expr import Binary, Const, Expr, Var, index, maximum, mentions, minimum
from ...ir.node import EFFECT
from ...ir.stmt import (
    Allocate,
    Block,
    For,
    If,
    Let,
    LoopKind,
    Stmt,
    Store,
    all_nodes,
    block,
    expressions,
    map_children,
    specialize,
    walk,
)
from ..analysis.accesses import dependents, is_pure
from ..analysis.code_size import copies_of, intricacy, node_count
from ..remarks import UNWANTED, Reason, Remarks

MAX_UNROLLED_VECTORS = 16
_MAX_UNROLLED_OUTER_WIDTH = 64
_MAX_UNROLLED_NODES, _MAX_UNROLLED_INTRICACY = 8000, 100
"""Nobody asked for these copies, and they pay only where they make a register tile."""
_INDEPENDENT_CHAINS = 4
"""Vectors that a very wide loop carries through a reduction at once, to hide its latency."""


def legalize_vectors(body: Stmt, vector_bytes: int, remarks: Remarks = UNWANTED) -> Stmt:
    """Afterwards no vectorized loop is wider than a register, or holds another or a parallel one.

    A width that is no power of two is left for `vectorize` to round up and mask.
    """

    def visit(statement: Stmt, may_fork: bool, copies: int) -> Stmt:
        """`copies` are those that the unrolled loops around it make."""
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, may_fork, copies))
        loop = _settle_kind(statement, may_fork, copies, remarks)
        may_fork &= statement.kind not in ("parallel", "vectorized")
        loop = replace(loop, body=visit(loop.body, may_fork, copies * copies_of(loop)))
        if loop.kind != "vectorized":
            return loop
        loop, lanes = _ascending(loop), max(vector_bytes // _element_bytes(loop), 1)
        vectors = _width(loop) // lanes
        if 1 < vectors <= MAX_UNROLLED_VECTORS and not _may_copy(loop, copies * vectors):
            return _cut(loop, lanes, "serial", lanes, remarks)
        return _fit(loop, lanes, remarks)

    return visit(body, may_fork=True, copies=1)


def in_strips(loop: For, vector_bytes: int, remarks: Remarks) -> Stmt:
    """A very wide loop as a serial one over strips of a few vectors."""
    lanes = max(vector_bytes // _element_bytes(loop), 1)
    strip = lanes * _INDEPENDENT_CHAINS
    if _width(loop) <= lanes * MAX_UNROLLED_VECTORS:
        return loop
    return _cut(loop, strip, "serial", strip, remarks)


def _settle_kind(loop: For, may_fork: bool, copies: int, remarks: Remarks) -> For:
    if loop.kind == "parallel" and not may_fork:
        return replace(loop, kind="serial")
    if loop.kind == "vectorized" and "vectorized" in loop.body.symbols:
        serial = remarks.serial(loop, Reason.NESTED)
        width = _width(loop)
        is_tile = width <= _MAX_UNROLLED_OUTER_WIDTH and "serial" not in loop.body.symbols
        may_unroll = is_tile and _may_copy(loop, copies * width)
        return replace(loop, kind="unrolled") if may_unroll else serial
    return loop


def _may_copy(loop: For, copies: int) -> bool:
    return (
        copies * node_count(loop) <= _MAX_UNROLLED_NODES
        and copies * intricacy(loop) <= _MAX_UNROLLED_INTRICACY
    )


def _ascending(loop: For) -> For:
    """Turns around the lanes of a loop that writes from right to left, which spares shuffles."""
    stores = (each for each in walk(loop.body) if isinstance(each, Store))
    strides = {(constant_stride(each.indices[0], loop.var) or (0,))[0] for each in stores}
    if strides != {-1} or EFFECT in loop.body.symbols:
        return loop
    width = index(_width(loop))
    body = specialize(loop.body, {loop.var: normalize(width - 1 - loop.var)})
    return replace(loop, start=_from(width, loop.stop), stop=_from(width, loop.start), body=body)


def _from(total: Expr, part: Expr) -> Expr:
    """`total - part`, with any min or max outermost, where partitioning looks for it."""
    if isinstance(part, Binary) and part.op in ("min", "max"):
        sides = (_from(total, side) for side in part.operands)
        return normalize(Binary("max" if part.op == "min" else "min", *sides))
    return normalize(total - part)


def _width(loop: For) -> int:
    assert loop.width is not None
    return loop.width


def _element_bytes(loop: For) -> int:
    """The size of the widest values that differ between lanes, indices aside."""
    inside = list(walk(loop.body))
    sources = [loop.var, *(inner.var for inner in inside if isinstance(inner, Let))]
    types = {node.dtype for node in dependents(all_nodes(loop.body), sources)}
    types |= {inner.buffer.dtype for inner in inside if isinstance(inner, Store)}
    return max(map(dtypes.itemsize, types - {dtypes.INDEX, dtypes.HANDLE}), default=4)


def _fit(loop: For, lanes: int, remarks: Remarks) -> Stmt:
    if _width(loop) <= lanes:
        return loop
    if _width(loop) > lanes * MAX_UNROLLED_VECTORS:
        chains = _INDEPENDENT_CHAINS if "serial" in loop.body.symbols else 1
        return _cut(loop, lanes * chains, "serial", lanes, remarks)
    return _sink(loop, loop.body, lanes, remarks)


def _sink(loop: For, body: Stmt, lanes: int, remarks: Remarks) -> Stmt:
    """`loop` over `body`, moved inside the serial loops there and then cut into vectors.

    Its iterations are independent, so any order of them is legal. In this one, each step of a
    reduction updates several vectors, none of which waits for another.
    """
    own = expressions(body)
    uniform = is_pure(*own) and not any(mentions(expr, loop.var) for expr in own)
    if isinstance(body, Block):
        uniform = all(_may_leave(loop, inner) for inner in body.body)
    if isinstance(body, Let):
        return body
    if isinstance(body, Block | For | If) and uniform and "serial" in body.symbols:
        return map_children(body, lambda child: _sink(loop, child, lanes, remarks))
    return _cut(replace(loop, body=body), lanes, "unrolled", lanes, remarks)


def _may_leave(loop: For, statement: Stmt) -> bool:
    """Whether the lanes of `loop` could share what `statement` declares."""
    if isinstance(statement, Let):
        return is_pure(statement.value) and not mentions(statement.value, loop.var)
    return not isinstance(statement, Allocate)


def _cut(loop: For, step: int, kind: LoopKind, lanes: int, remarks: Remarks) -> Stmt:
    """A loop of `kind` over whole pieces of `step` iterations, and then a piece for the rest."""
    count, rest = divmod(_width(loop), step)
    from_zero = loop.start is index(0)
    outer = Var(f"{loop.var.name}.vector")

    def piece(origin: Expr, width: int, end: int) -> Stmt:
        lane = Var(f"{loop.var.name}.lane")
        remarks.piece(lane, loop)
        start = index(0) if from_zero else normalize(maximum(loop.start - origin, 0))
        whole = isinstance(loop.stop, Const) and loop.stop.value >= end
        stop = index(width) if whole else normalize(minimum(loop.stop - origin, width))
        body = specialize(loop.body, {loop.var: normalize(origin + lane)})
        return _fit(For(lane, start, stop, body, "vectorized", width, loop.note), lanes, remarks)

    pieces = piece(outer * step, step, count * step)
    if kind == "unrolled":
        main = For(outer, index(0), index(count), pieces, kind, count)
    else:
        last = normalize(minimum(ceil_div(loop.stop, index(step)), count))
        main = For(outer, normalize(loop.start // step), last, pieces)
    return block([main, *([piece(index(count * step), rest, _width(loop))] if rest else [])])
