"""Takes a stencil's neighbouring taps from shared loads and shuffles.

When a vector is as wide as a cache line, every unaligned load straddles two lines and costs
double, while a shuffle of two vectors is one instruction. Narrower vectors gain nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from ...ir import dtypes
from ...ir.arith.polynomial import simplify_node, split_constant, terms
from ...ir.expr import Expr, Var
from ...ir.memory import ALIGNMENT, Address, Buffer, line_length
from ...ir.node import nodes_with
from ...ir.stmt import (
    Allocate,
    Block,
    Let,
    Stmt,
    Store,
    block,
    children,
    expressions,
    map_children,
    rewrite_expressions,
    statements_of,
    walk,
)
from ...ir.vector import VectorLoad
from ..analysis.accesses import certain_nodes, is_pure, own_parts
from .shuffles import rearrange

_MIN_ELEMENT_BYTES = 4  # shuffles of smaller elements across a whole register are slow


def align_loads(body: Stmt, vector_bytes: int) -> Stmt:
    """Only for the kernel's own buffers: it is they that are aligned."""
    if vector_bytes < ALIGNMENT:
        return body
    local = {statement.buffer for statement in walk(body) if isinstance(statement, Allocate)}

    def visit(statement: Stmt) -> Stmt:
        if VectorLoad not in statement.symbols or local.isdisjoint(statement.symbols):
            return statement
        result: list[Stmt] = []
        for straight, group in groupby(statements_of(statement), lambda s: not children(s)):
            if straight:
                result += _share(list(group), local)
            else:
                result += (
                    visit(s) if isinstance(s, Block) else map_children(s, visit) for s in group
                )
        return block(result)

    return visit(body)


def _share(run: list[Stmt], local: set[Buffer]) -> list[Stmt]:
    """Statements that all run, with each shared load named ahead of the first that needs it."""
    shared: dict[Expr, Expr] = {}
    pending: dict[Expr, Let] = {}
    for (buffer, base), taps in _rows(run, local).items():
        lanes = line_length(buffer.dtype)
        aligned = _is_multiple(base, lanes) and _is_multiple(buffer.size, lanes)
        for cluster in _neighbours(sorted(taps), lanes):
            loads: dict[int, Expr] = {}
            for start in _covering_loads(cluster, lanes, aligned):
                var = loads[start] = Var(f"{buffer.name}.taps", buffer.dtype, lanes)
                pending[var] = Let(
                    var, VectorLoad(buffer, simplify_node(base + start), lanes, None)
                )
            if loads:
                shared |= {taps[tap]: _window(loads, tap, lanes) for tap in cluster}
    if not shared:
        return run
    result: list[Stmt] = []
    for statement in run:
        statement = rewrite_expressions(statement, lambda node: node, shared, {VectorLoad})
        result += (
            pending.pop(node)
            for node in nodes_with(pending, expressions(statement))
            if node in pending
        )
        result.append(statement)
    return result


def _rows(run: list[Stmt], local: set[Buffer]) -> dict[tuple[Buffer, Expr], dict[int, Expr]]:
    """The loads that `run` is sure to make of what it does not write, by base and by distance."""
    written = {statement.buffer for statement in run if isinstance(statement, Store)}
    written |= {n.buffer for s in run for n in own_parts(s, {Address}) if isinstance(n, Address)}
    rows: dict[tuple[Buffer, Expr], dict[int, Expr]] = defaultdict(dict)
    for node in (node for statement in run for node in certain_nodes(statement)):
        if isinstance(node, VectorLoad) and node.buffer in local and node.buffer not in written:
            if _is_whole_line(node) and is_pure(node.offset):
                base, position = split_constant(node.offset)
                rows[node.buffer, base][position] = node
    return rows


def _is_whole_line(load: VectorLoad) -> bool:
    size = dtypes.itemsize(load.dtype)
    return load.mask is None and size >= _MIN_ELEMENT_BYTES and size * load.lanes == ALIGNMENT


def _is_multiple(expr: Expr, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in terms(expr).values())


def _neighbours(positions: list[int], lanes: int) -> Iterator[list[int]]:
    """The runs of `positions` in which each vector overlaps the next."""
    cluster: list[int] = []
    for position in positions:
        if cluster and position - cluster[-1] >= lanes:
            yield cluster
            cluster = []
        cluster.append(position)
    yield cluster


def _covering_loads(taps: list[int], lanes: int, aligned: bool) -> list[int]:
    """Where to load vectors that hold all of `taps`, or nowhere if that would not pay.

    Aligned vectors lie inside a buffer made of whole ones. Otherwise we stay between the taps.
    """
    if aligned:
        starts = list(range(taps[0] // lanes * lanes, taps[-1] + lanes, lanes))
        return starts if len(taps) > 1 and len(starts) <= len(taps) else []
    starts = [*range(taps[0], taps[-1], lanes), taps[-1]]
    return starts if len(starts) < len(taps) else []


def _window(loads: dict[int, Expr], tap: int, lanes: int) -> Expr:
    """The vector at `tap`, from the last load that starts at or before it and the next one."""
    left = max(start for start in loads if start <= tap)
    right = min(start for start in loads if start >= tap)
    starts = (left if element < left + lanes else right for element in range(tap, tap + lanes))
    return rearrange([(loads[start], tap + k - start) for k, start in enumerate(starts)])
