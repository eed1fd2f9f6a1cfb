"""Gives each lane of a vectorized reduction a partial result, so that the lanes are independent.

The partial results last as long as nothing else needs the total, which is usually for all the
reduce loops around the vectorized one. Then a `VectorReduce` joins them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from ...ir import dtypes
from ...ir.arith.intervals import Intervals
from ...ir.arith.polynomial import constant_stride, normalize
from ...ir.combiner import neutral
from ...ir.expr import Binary, Const, Expr, Select, Var, constant, index
from ...ir.memory import Buffer, Load, linearize
from ...ir.stmt import (
    Allocate,
    Block,
    For,
    If,
    Stmt,
    Store,
    block,
    is_vectorized,
    map_children,
    statements_of,
    transform,
    walk,
    when,
    with_children,
)
from ...ir.vector import VectorLoad, VectorReduce
from ..analysis.accesses import is_pure, small_vector_buffers, walk_nested
from ..analysis.reductions import Reduction, carried_stores, reduction_of
from ..bindings import assign
from ..remarks import UNWANTED, Reason, Remarks
from .legalize import in_strips
from .shuffles import power_of_two_from

_MAX_PARTIAL_RESULTS = 1024


def split_reductions(
    body: Stmt, vector_bytes: int, strict_fp: bool, remarks: Remarks = UNWANTED
) -> Stmt:
    """A reduction that cannot be split runs serially. So does one of floats, with `strict_fp`."""

    def settle(loop: Stmt) -> Stmt:
        if not is_vectorized(loop):
            return loop
        if not (carried := carried_stores(loop)):
            return loop
        if loop.width == 1:
            return remarks.serial(loop, Reason.ONE_ITERATION)
        if "vectorized" in loop.body.symbols:
            return remarks.serial(loop, Reason.NESTED)
        if not (reduction := reduction_of(loop)):
            return remarks.serial(loop, Reason.CARRIED, carried[0].buffer)
        if strict_fp and any(dtypes.is_float(cell.dtype) for cell in reduction.cells):
            return remarks.serial(loop, Reason.STRICT_FP)
        return in_strips(loop, vector_bytes, remarks)

    if not strict_fp:
        body = _across_lanes(body, small_vector_buffers(body))
    return _split(transform(body, settle, only={"vectorized"}), frozenset(), vector_bytes, remarks)


def _across_lanes(statement: Stmt, vectors: set[Buffer]) -> Stmt:
    """Vectorizes the reductions along one of `vectors`, such as the last step of an rfactor."""
    match statement:
        case _ if vectors.isdisjoint(statement.symbols):
            return statement
        case For(kind="vectorized"):
            return statement
        case For(var, Const(0), Const(stop), body) if For not in body.symbols:

            def is_lane(term: Expr) -> bool:
                if not (isinstance(term, Load) and term.buffer in vectors):
                    return False
                linear = constant_stride(term.indices[0], var)
                return linear is not None and linear[0] == 1

            reduction = reduction_of(statement)
            if reduction and reduction.operators and all(map(is_lane, reduction.terms)):
                return replace(statement, kind="vectorized", width=stop)
    return map_children(statement, lambda child: _across_lanes(child, vectors))


def _split(scope: Stmt, written: frozenset[Expr], vector_bytes: int, remarks: Remarks) -> Stmt:
    """Goes from the outside in. The elements `written` have been stored to before `scope`."""
    if "vectorized" not in scope.symbols:
        return scope
    if isinstance(scope, Block):
        parts = []
        for part in scope.body:
            parts.append(_split(part, written, vector_bytes, remarks))
            stores = (each for each in statements_of(part) if isinstance(each, Store))
            written = written.union(Load(each.buffer, each.indices) for each in stores)
        return with_children(scope, parts)
    for loop, around in walk_nested(scope, {"vectorized"}) if isinstance(scope, For) else ():
        if is_vectorized(loop):
            reduction = reduction_of(loop)
            if reduction and (tile := _tile(reduction, scope, (*around, loop))) is not None:
                partials = _Partials(reduction, loop, tile, written)
                return _split(partials.around(scope, vector_bytes), written, vector_bytes, remarks)
            if reduction and loop is scope:  # it holds more cells than registers would
                scope = remarks.serial(loop, Reason.MANY_RESULTS, reduction.cells[0].buffer)
    return map_children(scope, lambda child: _split(child, written, vector_bytes, remarks))


def _tile(reduction: Reduction, scope: Stmt, path: Sequence[For | If]) -> dict[For, int] | None:
    """The loops that pick the cells, with their widths, if partial results can last for `scope`."""
    *outer, lanes = (each for each in path if isinstance(each, For))
    if any(loop.kind in ("parallel", "vectorized") for loop in outer):
        return None
    offsets = [cell.indices[0] for cell in reduction.cells]
    picking = {var for var in scope.defined if any(var in offset.symbols for offset in offsets)}
    tile: dict[For, int] = {}
    count = lanes.width or 1
    inner = (s for s in walk(lanes.body) if isinstance(s, For))
    for loop in (*outer, *inner):
        if loop.var in picking:
            low, high = Intervals({}).of(loop.start)[0], Intervals({}).of(loop.stop)[1]
            width = loop.width or (high if low is not None and low >= 0 else None)
            if loop is scope or not width:
                return None
            picking.remove(loop.var)
            tile[loop], count = width, count * width
    fits = not picking and (count <= _MAX_PARTIAL_RESULTS or not tile) and is_pure(*offsets)
    return tile if fits and reduction.is_alone_in(scope) else None


class _Partials:
    """A buffer for each cell, with an element for each lane and each point of the tile.

    One more says which of them have taken in a term. A cell that got none may not exist, unless
    it is among those `written`, and only an operator has a neutral value to start from.
    """

    def __init__(
        self, reduction: Reduction, loop: For, tile: dict[For, int], written: frozenset[Expr]
    ) -> None:
        self._reduction, self._loop, self._tile = reduction, loop, tile
        self._lanes = power_of_two_from(loop.width or 1)
        self._shape = tuple(map(index, (*tile.values(), self._lanes)))
        cells = reduction.cells
        self._buffers = [Buffer(f"{c.buffer.name}.lanes", c.dtype, self._shape) for c in cells]
        self._used: Buffer | None = None
        if not (reduction.operators and written.issuperset(cells)):
            dtype = f"int{8 * max(dtypes.itemsize(cell.dtype) for cell in cells)}"
            self._used = Buffer(f"{cells[0].buffer.name}.used", dtype, self._shape)

    def around(self, scope: Stmt, vector_bytes: int) -> Stmt:
        reduction, lane = self._reduction, Var("lane")
        buffers = [*self._buffers, *([self._used] if self._used else [])]
        starts: list[Expr] = [
            neutral(op, b.dtype) for op, b in zip(reduction.operators, buffers, strict=False)
        ]
        starts += (constant(0, buffer.dtype) for buffer in buffers[len(starts) :])
        cleared = assign([self._at(buffer, lane) for buffer in buffers], starts)
        start = For(lane, index(0), index(self._lanes), cleared, "vectorized", self._lanes)
        update = self._update(is_only=scope is self._loop and For not in self._loop.body.symbols)

        def replaced(statement: Stmt) -> Stmt:
            return update if statement is reduction.update else map_children(statement, replaced)

        join = self._join_vectors(vector_bytes) if reduction.operators else self._join_lanes()
        parts = self._over_tile(start), replaced(scope), self._over_tile(join)
        return block([*map(Allocate, buffers), *parts])

    def _at(self, buffer: Buffer, lane: Expr) -> Load:
        return Load(buffer, (linearize([*(loop.var for loop in self._tile), lane], self._shape),))

    def _over_tile(self, body: Stmt) -> Stmt:
        for loop, width in reversed(self._tile.items()):
            body = replace(loop, start=index(0), stop=index(width), body=body)
        return body

    def _update(self, is_only: bool) -> Stmt:
        """`is_only` says that no lane takes in more than one term."""
        reduction, lane = self._reduction, self._loop.var
        cells = [self._at(buffer, lane) for buffer in self._buffers]
        values = list(
            reduction.terms if is_only else reduction.step.applied(cells, reduction.terms)
        )
        if self._used:
            used = self._at(self._used, lane)
            if not (is_only or reduction.operators):
                values = list(map(partial(Select, _is_set(used)), values, reduction.terms))
            cells.append(used)
            values.append(constant(1, used.dtype))
        return block([*reduction.lets, assign(cells, values)])

    def _join_vectors(self, vector_bytes: int) -> Stmt:
        def joined(op: str, buffer: Buffer) -> Expr:
            lanes = min(max(vector_bytes // dtypes.itemsize(buffer.dtype), 2), self._lanes)
            (first,) = self._at(buffer, index(0)).indices
            offsets = (normalize(first + lane) for lane in range(0, self._lanes, lanes))
            vectors: list[Expr] = [VectorLoad(buffer, offset, lanes, None) for offset in offsets]
            return VectorReduce(op, reduce(partial(Binary, op), vectors))

        reduction = self._reduction
        totals = list(map(joined, reduction.operators, self._buffers))
        join = assign(reduction.cells, reduction.step.applied(reduction.cells, totals))
        return when(_is_set(joined("|", self._used)), join) if self._used else join

    def _join_lanes(self) -> Stmt:
        assert self._used is not None
        reduction, lane = self._reduction, Var("lane")
        parts = [self._at(buffer, lane) for buffer in self._buffers]
        join = assign(reduction.cells, reduction.step.applied(reduction.cells, parts))
        body = when(_is_set(self._at(self._used, lane)), join)
        return For(lane, index(0), index(self._lanes), body)


def _is_set(flag: Expr) -> Expr:
    return Binary("!=", flag, constant(0, flag.dtype))
