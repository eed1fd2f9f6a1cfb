"""Takes divisions in indices, as fuse leaves them, out of innermost loops by going row by row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ...bounds.sets.analyzer import Analyzer
from ...ir.arith.polynomial import ceil_div, constant_stride, normalize
from ...ir.dtypes import INDEX
from ...ir.expr import (
    TRUE,
    Binary,
    Const,
    Expr,
    ExternCall,
    Var,
    all_of,
    index,
    maximum,
    mentions,
    minimum,
)
from ...ir.node import nodes_with
from ...ir.stmt import (
    NOTHING,
    For,
    If,
    Let,
    Stmt,
    children,
    expressions,
    is_vectorized,
    specialize,
    transform,
    walk,
    when,
)
from ..analysis.accesses import is_invariant, is_pure
from ..scalar.inline_lets import with_lane_indices_inlined
from ..scalar.simplify import map_with_analyzer, simplify

_SHORTEST_ROW = 2
"""In elements or in vectors. Rows no longer than this cost more than their divisions."""
_STRIP, _MIN_STRIPS = 128, 16
"""A parallel loop hands its threads strips of this many iterations, which then go by rows."""
_STRIP_ELEMENTS, _SHORTEST_STRIP = 2048, 4
"""Strips are shorter where they would hold more elements than a thread is worth waking for."""

_DIGITS = frozenset({"//", "%"})
_ByRows = Callable[[For, Analyzer], Stmt | None]


def unfuse(body: Stmt, analyzer: Analyzer) -> Stmt:
    """Turns an innermost loop that divides its position into one over rows and one along a row."""
    return _change_innermost(body, analyzer, _elements_by_rows)


def unfuse_vectors(body: Stmt, analyzer: Analyzer) -> Stmt:
    """The same for a loop over vectors. One that straddles rows runs in each, on some lanes."""
    return _change_innermost(body, analyzer, _vectors_by_rows)


def unfuse_lanes(body: Stmt) -> Stmt:
    """Gives a vector that still divides its position a version for when it lies in one row.

    Most do when rows are long, and their accesses are then dense rather than gathered.
    """
    return transform(body, _lanes_in_one_row, only=_DIGITS)


def _change_innermost(body: Stmt, analyzer: Analyzer, by_rows: _ByRows) -> Stmt:
    if body.symbols.isdisjoint(_DIGITS):
        return body
    loop = map_with_analyzer(body, analyzer, partial(_change_innermost, by_rows=by_rows))
    if not isinstance(loop, For) or loop.width is not None:
        return loop
    if any(isinstance(inner, For) and inner.width is None for inner in walk(loop.body)):
        return loop
    test, plain = TRUE, loop
    match loop.body:
        case If(condition, inside, other) if other is NOTHING and is_invariant(loop, condition):
            test, plain, analyzer = (
                condition,
                replace(loop, body=inside),
                analyzer.assuming(condition),
            )
    rows = (
        by_rows(plain, analyzer) if loop.kind == "serial" else _in_strips(plain, analyzer, by_rows)
    )
    return loop if rows is None else when(test, simplify(rows, analyzer))


def _in_strips(loop: For, analyzer: Analyzer, by_rows: _ByRows) -> Stmt | None:
    """Few or long iterations, and those that call the user's C, may each need a thread."""
    size = min(_STRIP, _STRIP_ELEMENTS // _elements(loop.body))
    if size < _SHORTEST_STRIP or ExternCall in loop.symbols:
        return None
    strips = ceil_div(loop.stop - loop.start, index(size))
    if isinstance(strips, Const) and strips.value < _MIN_STRIPS:
        return None
    strip = Var(f"{loop.var.name}.strip")
    start = normalize(loop.start + strip * size)
    serial = For(loop.var, start, normalize(minimum(start + size, loop.stop)), loop.body)
    rows = by_rows(serial, analyzer.in_loop(strip, index(0), strips))
    if rows is None:
        return None
    return replace(loop, var=strip, start=index(0), stop=strips, body=rows)


def _elements(body: Stmt) -> int:
    """How many stores one run of `body` makes at most, and at least 1."""
    inner = sum(_elements(child) for child in children(body) if not isinstance(child, Let))
    return max(inner * (body.width or 1 if isinstance(body, For) else 1), 1)


def _divisions(loop: For, shortest_row: int, *lanes: Var) -> Iterator[Binary]:
    """Those by a fixed length, of a position that moves with the loop or with `lanes` alone."""
    inner = loop.body.defined.difference(lanes)
    for node in nodes_with(_DIGITS, (e for each in walk(loop.body) for e in expressions(each))):
        if not (isinstance(node, Binary) and node.op in _DIGITS and node.dtype == INDEX):
            continue
        if not is_pure(node) or mentions(node, *inner) or mentions(node.b, loop.var, *lanes):
            continue
        is_long = not isinstance(node.b, Const) or node.b.value > shortest_row
        if is_long and mentions(node.a, loop.var):
            yield node


def _has_rows(loop: For, division: Binary, analyzer: Analyzer) -> bool:
    inside = analyzer.in_loop(loop.var, loop.start, loop.stop)
    return inside.implies(normalize(division.b > 0))


def _digits(division: Binary, row: Expr, column: Expr) -> dict[Expr, Expr]:
    return {Binary("//", *division.operands): row, Binary("%", *division.operands): column}


def _elements_by_rows(loop: For, analyzer: Analyzer) -> Stmt | None:
    for division in _divisions(loop, _SHORTEST_ROW):
        position, length = division.a, division.b
        base = normalize(position - loop.var)
        if mentions(base, loop.var) or not _has_rows(loop, division, analyzer):
            continue
        row, column = Var(f"{loop.var.name}.row"), Var(f"{loop.var.name}.column")
        before = normalize(row * length - base)
        values = {**_digits(division, row, column), loop.var: normalize(before + column)}
        whole_row = For(column, index(0), length, specialize(loop.body, values))
        along = _clipped(whole_row, loop.start - before, loop.stop - before)
        return _rows(row, base + loop.start, base + loop.stop - 1, length, along)
    return None


def _vectors_by_rows(loop: For, analyzer: Analyzer) -> Stmt | None:
    """Positions must ascend with the two loops, so that the rows keep their order."""
    lanes = loop.body
    if not (is_vectorized(lanes) and (width := lanes.width)):
        return None
    if not is_pure(lanes.start, lanes.stop):
        return None
    for division in _divisions(loop, _SHORTEST_ROW * width, lanes.var):
        position, length = division.a, division.b
        first = normalize(position - lanes.var)
        stride, base = constant_stride(first, loop.var) or (0, first)
        if stride < width or mentions(first, lanes.var) or not _has_rows(loop, division, analyzer):
            continue
        if stride > width and not analyzer.implies(normalize(stride <= length)):
            continue  # most rows would hold no vector
        row = Var(f"{loop.var.name}.row")
        start, stop = row * length, (row + 1) * length
        body = specialize(lanes.body, _digits(division, row, normalize(position - start)))
        in_row = _clipped(replace(lanes, body=body), start - first, stop - first)
        vectors = (start - base) // stride, (stop - 1 - base) // stride + 1
        along = _clipped(replace(loop, body=in_row), *vectors)
        ends = base + loop.start * stride, base + (loop.stop - 1) * stride + width - 1
        return _rows(row, *ends, length, along)
    return None


def _lanes_in_one_row(loop: Stmt) -> Stmt:
    if not (is_vectorized(loop) and is_pure(loop.stop)):
        return loop
    loop = with_lane_indices_inlined(loop)
    width = loop.stop.value if isinstance(loop.stop, Const) else loop.width or 1
    conditions: list[Expr] = []
    digits: dict[Expr, Expr] = {}
    for division in _divisions(loop, width):
        first, length = normalize(division.a - loop.var), division.b
        if not mentions(first, loop.var):
            column = normalize(first % length)
            conditions.append(normalize(column + loop.stop <= length))
            digits |= _digits(division, normalize(first // length), normalize(column + loop.var))
    return when(all_of(conditions), specialize(loop, digits), loop)


def _clipped(loop: For, start: Expr, stop: Expr) -> For:
    start, stop = maximum(loop.start, start), minimum(loop.stop, stop)
    return replace(loop, start=normalize(start), stop=normalize(stop))


def _rows(row: Var, first: Expr, last: Expr, length: Expr, body: Stmt) -> For:
    """The loop over the rows that hold the positions from `first` to `last`."""
    return For(row, normalize(first // length), normalize(last // length + 1), body)
